//! `countersign send`.

mod ending;
mod exchange;
mod withdraw;

use std::io::IsTerminal;
use std::pin::pin;

use countersign_client::{Client, ClientError};
use countersign_gate::settings::{Span, suggest};
use countersign_protocol::{
    AgentCard, Message, Metadata, SendMessageRequest, SendMessageResponse, StreamResponse, Terms,
    Timestamp,
};
use futures_util::future::OptionFuture;
use tracing::Instrument;

use self::exchange::{Exchange, Outstanding};
use self::withdraw::withdraw;
use super::checks::Checks;
use super::connect::Agent;
use super::follow::Follow;
use super::parts::Parts;
use crate::failure::{Failure, Result};
use crate::print::{self, Format};
use crate::signals;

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
    #[arg(long = "async", visible_aliases = ["no-wait", "return-immediately"], conflicts_with_all = ["stream", "wait", "wait_for_approval", "fail", "withdraw", "rejoin"])]
    at_once: bool,
    /// Wait until the task ends or pauses, which is the default
    #[arg(long)]
    wait: bool,
    /// Wait through approval, and cancel the task on --timeout, SIGTERM or Ctrl-C
    #[arg(long)]
    withdraw: bool,
    /// Follow the task that an earlier run left, or ask anew if that came to nothing
    #[arg(long, conflicts_with = "task_id")]
    rejoin: bool,
    #[command(flatten)]
    follow: Follow,
    #[command(flatten)]
    agent: Agent,
    #[command(flatten)]
    checks: Checks,
}

pub async fn run(mut args: Args, format: Format) -> Result {
    args.agent.checks = args.checks.clone();
    args.follow.wait_for_approval |= args.withdraw;
    let span = tracing::info_span!("send", otel.kind = "client");
    let response = send(&args, format).instrument(span).await?;
    if !args.stream {
        format.print(&response, print::task::response);
    }
    let SendMessageResponse::Task(task) = response else { return Ok(()) };
    if let Some(original) = ending::duplicate_of(&task).filter(|_| !args.rejoin) {
        print::warn(format!("task {original} has this change; --rejoin would follow it"));
    }
    args.follow.conclude(&task)
}

async fn send(args: &Args, format: Format) -> Result<SendMessageResponse> {
    let request = args.request()?;
    let mut give_up = pin!(args.give_up()?);
    let client = tokio::select! {
        client = args.connect(&request.message) => client?,
        cause = &mut give_up => return Err(cause.and("nothing was sent")),
    };
    let mut outstanding = Outstanding::Nothing;
    let mut exchange = Exchange { args, client: &client, format, outstanding: &mut outstanding };
    let exchanged = tokio::select! {
        exchanged = exchange.run(request) => exchanged,
        cause = give_up => Err(cause),
    };
    match (exchanged, outstanding) {
        (Ok(response), _) => Ok(response),
        (Err(cause), Outstanding::Nothing) => Err(cause),
        (Err(cause), outstanding) if args.withdraw => {
            let ended = withdraw(&client, outstanding, args.rejoin, cause).await?;
            if args.stream {
                print::task::streamed(&StreamResponse::Task(ended.clone()), format);
            }
            Ok(SendMessageResponse::Task(ended))
        }
        (Err(cause), outstanding) => Err(outstanding.explain(cause)),
    }
}

impl Args {
    fn is_watched(&self) -> bool {
        self.stream || self.follow.wait_for_approval || std::io::stderr().is_terminal()
    }

    /// Resolves once the command is to stop waiting. Without `--withdraw`, a signal just kills it.
    fn give_up(&self) -> Result<impl Future<Output = Failure> + use<>> {
        let stop = OptionFuture::from(self.withdraw.then(signals::stop).transpose()?);
        let late = OptionFuture::from(self.agent.timeout().map(|limit| async move {
            tokio::time::sleep(limit).await;
            Failure::timed_out(format!("gave up after {limit:?}"))
        }));
        Ok(async {
            tokio::select! {
                Some(()) = stop => Failure::ours("STOPPED", "a signal stopped the wait"),
                Some(failure) = late => failure,
                else => std::future::pending().await,
            }
        })
    }

    async fn connect(&self, message: &Message) -> Result<Client> {
        let client = self
            .agent
            .connect()
            .await?
            .with_trace(countersign_engine::trace::onward(None).as_ref());
        if let Err(unlisted) = check_skill(client.card().card(), message) {
            // A skill can be kept off the public card.
            client
                .extended_card()
                .await
                .ok()
                .and_then(|own| check_skill(own.card(), message).ok())
                .ok_or(unlisted)?;
        }
        if self.withdraw && !takes_terms(client.card().card()) {
            print::warn(
                "this agent takes no deadline, so its task goes on if this command is killed",
            );
        }
        Ok(client)
    }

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
        if terms == Terms::default() {
            if !self.withdraw {
                return Ok(SendMessageRequest::new(message));
            }
            terms = Terms::read(&message.metadata).map_err(Failure::usage)?;
        }
        // The agent then withdraws the task itself, if this command is killed or cannot reach it.
        let backstop = self.agent.timeout().filter(|_| self.withdraw);
        let backstop = backstop.map(|limit| Timestamp::now() + limit + withdraw::GRACE);
        terms.deadline = terms.deadline.into_iter().chain(backstop).min();
        Ok(SendMessageRequest::new(message).with_terms(&terms))
    }
}

fn takes_terms(card: &AgentCard) -> bool {
    card.capabilities.extensions.iter().any(|extension| extension.uri == Terms::URI)
}

fn is_gate(card: &AgentCard) -> bool {
    let mut modes = card.skills.iter().flat_map(|skill| &skill.input_modes);
    modes.any(|mode| mode == countersign_gate::REQUEST_TYPE)
}

/// To a gate, the request's own `skill` names one too. To other agents that member may mean anything.
fn check_skill(card: &AgentCard, message: &Message) -> Result {
    let in_request =
        message.json().ok().filter(|_| is_gate(card)).and_then(|it| it.get("skill").cloned());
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
