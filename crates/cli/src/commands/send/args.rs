//! The options of `send`, and the request and client that they make.

use std::io::IsTerminal;

use countersign_client::Client;
use countersign_engine::trace;
use countersign_gate::settings::Span;
use countersign_protocol::{Message, Metadata, SendMessageRequest, Terms, Timestamp};
use futures_util::future::OptionFuture;

use super::card::{check_skill, deduplicates, takes_terms};
use super::withdraw;
use crate::failure::{Failure, Result};
use crate::options::{Agent, ArtifactChecks, Follow, Parts};
use crate::{print, signals};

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
    #[arg(
        long,
        value_name = "JSON",
        value_parser = |text: &str| serde_json::from_str::<Metadata>(text)
    )]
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
    pub(super) stream: bool,
    /// Return the task at once
    #[arg(
        long = "async",
        visible_aliases = ["no-wait", "return-immediately"],
        conflicts_with_all = ["stream", "wait", "wait_for_approval", "fail", "withdraw", "rejoin"]
    )]
    pub(super) at_once: bool,
    /// Wait until the task ends or pauses, which is the default
    #[arg(long)]
    wait: bool,
    /// Wait through approval, and cancel the task on --timeout, SIGTERM or Ctrl-C
    #[arg(long)]
    pub(super) withdraw: bool,
    /// Follow the task that an earlier run left, or ask anew if that came to nothing
    #[arg(long, conflicts_with = "task_id")]
    pub(super) rejoin: bool,
    #[command(flatten)]
    pub(super) follow: Follow,
    #[command(flatten)]
    pub(super) agent: Agent,
    #[command(flatten)]
    pub(super) checks: ArtifactChecks,
}

impl Args {
    pub(super) fn is_watched(&self) -> bool {
        self.stream || self.follow.wait_for_approval || std::io::stderr().is_terminal()
    }

    /// Resolves when the command should stop waiting: on `--timeout`, or with `--withdraw` on a
    /// signal. Without `--withdraw`, a signal just kills the command.
    pub(super) fn give_up(&self) -> Result<impl Future<Output = Failure> + use<>> {
        let stop = OptionFuture::from(self.withdraw.then(signals::stop).transpose()?);
        let late = OptionFuture::from(self.agent.timeout().map(|limit| async move {
            tokio::time::sleep(limit).await;
            Failure::timed_out(format!("gave up after {limit:?}"))
        }));
        Ok(async {
            tokio::select! {
                Some(()) = stop => Failure::with_code("STOPPED", "a signal stopped the wait"),
                Some(failure) = late => failure,
                else => std::future::pending().await,
            }
        })
    }

    pub(super) async fn connect(&self, message: &Message) -> Result<Client> {
        let client = self.agent.connect().await?.with_trace(trace::onward(None).as_ref());
        if let Err(unlisted) = check_skill(client.card().card(), message) {
            // A skill can be kept off the public card.
            client
                .extended_card()
                .await
                .ok()
                .and_then(|own| check_skill(own.card(), message).ok())
                .ok_or(unlisted)?;
        }
        if self.rejoin && !deduplicates(client.card().card()) {
            print::warn(
                "the agent's card does not promise to recognise a repeated message, so --rejoin \
                 may run an earlier run's request again",
            );
        }
        if self.withdraw && !takes_terms(client.card().card()) {
            print::warn(
                "this agent takes no deadline, so its task goes on if this command is killed",
            );
        }
        Ok(client)
    }

    pub(super) fn request(&self) -> Result<SendMessageRequest> {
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
        terms.deadline = self.deadline.map(|span| Timestamp::now() + span.0);
        terms.budget = self.budget;
        if terms == Terms::default() {
            if !self.withdraw {
                return Ok(SendMessageRequest::new(message));
            }
            terms = Terms::read(&message.metadata).map_err(Failure::usage)?;
        }
        // With this deadline, the agent withdraws the task itself if this command is killed or
        // cannot reach it.
        let backstop = self.agent.timeout().filter(|_| self.withdraw);
        let backstop = backstop.map(|limit| Timestamp::now() + limit + withdraw::GRACE);
        terms.deadline = terms.deadline.into_iter().chain(backstop).min();
        Ok(SendMessageRequest::new(message).with_terms(&terms))
    }
}
