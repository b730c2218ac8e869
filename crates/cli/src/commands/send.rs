//! `countersign send`.

use std::io::IsTerminal;

use countersign_client::ClientError;
use countersign_gate::settings::{Span, suggest};
use countersign_protocol::{
    AgentCard, Message, Metadata, SendMessageRequest, SendMessageResponse, Terms, Timestamp,
};
use tracing::Instrument;

use super::checks::Checks;
use super::connect::Agent;
use super::follow::Follow;
use super::parts::Parts;
use crate::failure::{Failure, Result};
use crate::print::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    parts: Parts,
    /// The skill to ask for. Nothing is sent unless the card offers it
    #[arg(long, value_name = "ID")]
    skill: Option<String>,
    /// The message's id. Repeat it to retry without running the request twice
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// Continue this task
    #[arg(long, value_name = "ID", env = "A2ACLI_TASK_ID")]
    task_id: Option<String>,
    /// Start a task in this conversation
    #[arg(long, value_name = "ID", env = "A2ACLI_CONTEXT_ID")]
    context_id: Option<String>,
    /// The message's metadata, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Metadata>(text))]
    metadata: Option<Metadata>,
    /// Have the task stopped if it has not ended after this long
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Have the task stopped past this cost, in the agent's own unit
    #[arg(long, value_name = "COST")]
    budget: Option<u64>,
    /// An id that ties the task to others in logs
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Print each event as it comes
    #[arg(long)]
    stream: bool,
    /// Return the task at once
    #[arg(long = "async", visible_aliases = ["no-wait", "return-immediately"], conflicts_with_all = ["stream", "wait", "wait_for_approval", "fail"])]
    at_once: bool,
    /// Wait until the task ends or pauses, which is the default
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    follow: Follow,
    #[command(flatten)]
    agent: Agent,
    #[command(flatten)]
    checks: Checks,
}

pub async fn run(mut args: Args, format: Format) -> Result {
    args.agent.checks = args.checks.clone();
    args.agent
        .limit(send(&args, format))
        .instrument(tracing::info_span!("send", otel.kind = "client"))
        .await
}

async fn send(args: &Args, format: Format) -> Result {
    let request = args.request()?;
    let client =
        args.agent.connect().await?.with_trace(countersign_engine::trace::onward(None).as_ref());
    if let Err(unlisted) = check_skill(client.card().card(), &request.message) {
        // A skill can be kept off the public card.
        client
            .extended_card()
            .await
            .ok()
            .and_then(|own| check_skill(own.card(), &request.message).ok())
            .ok_or(unlisted)?;
    }
    let retry = format!(
        "to find out what happened, send it again with --message-id {}",
        request.message.message_id
    );
    let with_retry = |error| match error {
        ClientError::Interrupted(_) => Failure::from(error).hint(&retry),
        other => other.into(),
    };
    let watched = args.stream || args.follow.wait_for_approval || std::io::stderr().is_terminal();
    let response = if args.at_once {
        client.send(request.return_immediately()).await.map_err(with_retry)?
    } else if watched {
        let stream = client.stream(request).await.map_err(with_retry)?;
        args.follow.follow(&client, stream, args.stream.then_some(format)).await?
    } else {
        client.send(request).await.map_err(with_retry)?
    };
    if !args.stream {
        format.print(&response, print::task::response);
    }
    match response {
        SendMessageResponse::Task(task) => args.follow.conclude(&task),
        SendMessageResponse::Message(_) => Ok(()),
    }
}

impl Args {
    fn request(&self) -> Result<SendMessageRequest> {
        let mut message = Message::new(self.parts.read()?);
        if message.parts.is_empty() {
            return Err(
                Failure::usage("the message is empty").hint("pass --text, --data or --file")
            );
        }
        message.message_id = self.message_id.clone().unwrap_or(message.message_id);
        message.task_id = self.task_id.clone().unwrap_or_default();
        message.context_id = self.context_id.clone().unwrap_or_default();
        message.metadata = self.metadata.clone().unwrap_or_default();
        message.metadata.extend(self.skill.clone().map(|id| ("skillId".into(), id.into())));

        let mut terms =
            Terms::default().with_correlation_id(self.correlation_id.clone().unwrap_or_default());
        (terms.deadline, terms.budget) =
            (self.deadline.map(|it| Timestamp::now() + it.0), self.budget);
        let request = SendMessageRequest::new(message);
        Ok(if terms == Terms::default() { request } else { request.with_terms(&terms) })
    }
}

/// To a gate, the request's own `skill` names one too. To other agents that member may mean anything.
fn check_skill(card: &AgentCard, message: &Message) -> Result {
    let is_gate = card
        .skills
        .iter()
        .any(|skill| skill.input_modes.iter().any(|mode| mode == countersign_gate::REQUEST_TYPE));
    let in_request =
        message.json().ok().filter(|_| is_gate).and_then(|it| it.get("skill").cloned());
    let mut named =
        in_request.iter().chain(message.metadata.get("skillId")).filter_map(|it| it.as_str());
    match named.find(|id| card.skill(id).is_none()) {
        None => Ok(()),
        Some(id) => {
            let refusal = ClientError::UnusableCard(format!(
                "it does not offer the skill {id:?}, so nothing was sent"
            ));
            Err(Failure::from(refusal).hint(suggest(id, card.skills.iter().map(|skill| &skill.id))))
        }
    }
}
