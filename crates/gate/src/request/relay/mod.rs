//! Steps 8 and 9 for a fronted agent: its task's events become this task's, until it ends or asks
//! something.
//!
//! By now the agent has taken the message, and the id of its task is on disk. So this is safe to
//! drop and to run again, on any replica. `screen` decides what callers may see, and `artifacts`
//! publishes those.

mod artifacts;
mod screen;

use countersign_backend::Session;
use countersign_backend::agent::{Following, Question, Taken};
use countersign_engine::gate_api::{
    Outcome, REPEATS_ARTIFACTS, bare_reply, canceled, forgetting_effects, reason, with_records,
};
use countersign_protocol::{Message, Part, Role, StreamResponse, TaskState, TaskStatus, json};
use countersign_trust::Inspection;
use serde_json::Value;

use self::artifacts::Artifacts;
use self::screen::Screen;
use super::context::{Context, Stop};
use super::conversation::{self, last_question};
use super::end::{excerpt, without_result};
use super::result::{RESULT_WITHHELD, UNREADABLE, withheld};
use crate::model::{Ending, Reason};
use crate::records::conversation::{delete_question, put_question};
use crate::rules::{AgentTask, Case};
use crate::skill::Fronted;

/// Progress past this much for one message is dropped, so that no agent can fill the store.
const MAX_PROGRESS_BYTES: usize = 4 << 20;
/// A question or a last word is in the task's head.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// How much of its artifacts' text a task's last status repeats.
const MAX_REPEATED_CHARS: usize = 32_000;

/// How the agent's part of a turn ends.
enum Last {
    Reply(Message),
    /// A question, or any end of its task but a failure.
    Status(TaskStatus),
    /// A failure, or why the outcome cannot be known.
    Ending(Ending),
}

struct Relay<'a> {
    context: Context<'a>,
    screen: &'a Screen,
    artifacts: Artifacts<'a>,
    /// The latest progress, which a snapshot shows again.
    progress: Option<Message>,
    progress_bytes: usize,
}

/// `result` is the call's, and `session` is the one that took the call, if this process made it.
pub(super) async fn run(
    context: Context<'_>,
    fronted: &Fronted,
    case: &mut Case,
    result: Result<Value, Ending>,
    session: Option<Session>,
) -> Result<Outcome, Stop> {
    let Context { gate, turn, skill, .. } = context;
    let answered = case.agent_task.as_mut().and_then(|task| task.question.take());
    let answered = answered.map(|(question, _)| question);
    let screen =
        Screen { in_text: fronted.secrets(&gate.secrets, None), in_files: gate.secrets.clone() };
    let mut relay = Relay::new(context, &screen).await?;
    let last = match result.map(|result| Taken::in_result(&result)) {
        Err(ending) => Last::Ending(ending),
        Ok(None) => return Ok(completed_without(UNREADABLE)),
        Ok(Some(Taken::Reply(reply))) => Last::Reply(*reply),
        Ok(Some(Taken::Task(id))) => {
            case.agent_task = Some(AgentTask { id: id.clone(), question: None });
            relay.follow(fronted.agent.follow(session.as_ref(), id, answered.clone())).await?
        }
    };
    relay.artifacts.finish().await?;
    case.streamed = relay.artifacts.digests_of_appended();

    let conversation = conversation::id(gate, turn, skill.id());
    let settled = answered.as_ref().map(|_| delete_question(&conversation, turn.task_id()));
    let (question, message) = match (last, answered.zip(case.agent_task.as_ref())) {
        (Last::Status(status), _) if status.state.is_paused() => {
            (Question::of(&status), relay.said_or(status, "The agent needs more input.").await)
        }
        (Last::Ending(ending), Some((question, task)))
            if ending.reason == Reason::AgentFailed
                && fronted.agent.still_asks(&task.id, &question).await =>
        {
            (question, asked_again(last_question(gate, turn.task_id()).await?))
        }
        (Last::Ending(ending), _) => return Ok(without_result(&ending, &screen.in_text)),
        (Last::Reply(reply), _) => {
            return Ok(with_records(relay.outcome_of_reply(reply).await, settled));
        }
        (Last::Status(status), _) => {
            return Ok(with_records(relay.outcome_of(status).await, settled));
        }
    };
    if let Some(task) = &mut case.agent_task {
        task.question = Some((question, case.outline.number));
    }
    let pause = forgetting_effects(Outcome::need_input(message, ()).expires_in(gate.expiry));
    Ok(with_records(pause, [put_question(&conversation, turn.task_id())]))
}

/// The question whose answer the agent has refused. Its reasons may be an exception's words.
fn asked_again(question: Message) -> Message {
    let refused = Part::text("The agent did not take that answer, and still asks:");
    let message = Message::new([refused].into_iter().chain(question.parts));
    message.with_metadata("reason", reason::INVALID_INPUT)
}

impl<'a> Relay<'a> {
    async fn new(context: Context<'a>, screen: &'a Screen) -> Result<Self, Stop> {
        let (Context { gate, turn, .. }, head) = (context, context.intent_log().head());
        let published = match head.version {
            0 => Default::default(),
            _ => head.fold(gate.store().log(&head.id, 0, head.seq, usize::MAX).await?),
        };
        let inspection = Inspection::new(gate.artifacts.clone());
        let artifacts = Artifacts::new(turn, screen, inspection, published);
        Ok(Self { context, screen, artifacts, progress: None, progress_bytes: 0 })
    }

    async fn follow(&mut self, mut task: Following<'_>) -> Result<Last, Stop> {
        let log = self.context.intent_log();
        loop {
            let status = match log.or_hand_over(task.next()).await? {
                Err(why) => return Ok(Last::Ending(Ending::unknown(why))),
                Ok(StreamResponse::Message(reply)) => return Ok(Last::Reply(reply)),
                Ok(StreamResponse::ArtifactUpdate(update)) => {
                    self.artifacts.chunk(update).await?;
                    continue;
                }
                Ok(StreamResponse::Task(task)) => {
                    self.artifacts.snapshot(task.artifacts, task.status.state.is_settled()).await?;
                    task.status
                }
                Ok(StreamResponse::StatusUpdate(update)) => update.status,
                Ok(_) => continue,
            };
            if status.state == TaskState::Failed {
                return Ok(Last::Ending(self.failure(&status)));
            }
            if status.state.is_settled() {
                return Ok(Last::Status(status));
            }
            if let Some(said) = status.message.filter(|said| Some(said) != self.progress.as_ref()) {
                self.report(said).await?;
            }
        }
    }

    async fn report(&mut self, said: Message) -> Result<(), Stop> {
        // Some agents give the message that they have just received as their first status.
        let is_echo = said.role == Role::User;
        self.progress = Some(said.clone());
        let Some(progress) = self.screen.progress(said).filter(|_| !is_echo) else { return Ok(()) };
        self.progress_bytes += json::to_string(&progress).len();
        if self.progress_bytes <= MAX_PROGRESS_BYTES && self.inspect(&progress).await.is_ok() {
            self.context.turn.progress(progress).await?;
        }
        Ok(())
    }

    /// A message of the agent's as callers get it. The error is as for an artifact.
    async fn checked(&self, said: Message) -> Result<Message, String> {
        let message = self.screen.message(said)?;
        self.inspect(&message).await.map(|()| message)
    }

    async fn inspect(&self, message: &Message) -> Result<(), String> {
        if json::to_string(message).len() > MAX_MESSAGE_BYTES {
            return Err(format!("has a message of more than {MAX_MESSAGE_BYTES} bytes"));
        }
        let inspection = Inspection::new(self.context.gate.artifacts.clone());
        inspection.message(message).await.map_err(|why| why.to_string())
    }

    /// The agent's words go only to the log, since they are often an exception's.
    fn failure(&self, status: &TaskStatus) -> Ending {
        let skill = self.context.skill;
        let cause = skill.backend.info().loggable(&status.text());
        tracing::warn!(agent = skill.id(), ?cause, "the agent has failed its task");
        let text =
            "The agent failed, perhaps with its work half done; the gate's log has its words";
        Ending::after_call(Reason::AgentFailed, text)
    }

    /// The status's own message as callers get it, if it has one. The error is as for an artifact.
    async fn said(&self, status: TaskStatus) -> Option<Result<Message, String>> {
        Some(self.checked(status.message.filter(|said| !said.parts.is_empty())?).await)
    }

    /// Every pause and ending has a text, since many frameworks show their model nothing else.
    async fn said_or(&self, status: TaskStatus, ours: &str) -> Message {
        match self.said(status).await {
            Some(Ok(theirs)) => theirs,
            Some(Err(why)) => format!("{ours} Its message is withheld, because it {why}.").into(),
            None => ours.into(),
        }
    }

    async fn outcome_of_reply(&self, reply: Message) -> Outcome {
        match (self.artifacts.why_withheld(), self.checked(reply).await) {
            (Some(why), _) => completed_without(why),
            (_, Err(why)) => completed_without(&why),
            (None, Ok(reply)) => bare_reply(reply),
        }
    }

    async fn outcome_of(&self, status: TaskStatus) -> Outcome {
        let ending =
            async |status, ours| self.said_or(status, ours).await.with_metadata("ran", "yes");
        match status.state {
            TaskState::Rejected => Outcome::reject(ending(status, "The agent declined.").await)
                .with_reason(Reason::AgentRejected.code()),
            TaskState::Canceled => {
                canceled(ending(status, "The agent's task was canceled, perhaps half done.").await)
            }
            _ => match (self.artifacts.why_withheld(), self.said(status).await) {
                (Some(why), _) => completed_without(why),
                (_, Some(Err(why))) => completed_without(&why),
                (_, Some(Ok(theirs))) => Outcome::done().with_message(theirs),
                (_, None) => Outcome::done().with_message(self.artifacts_in_words()),
            },
        }
    }

    fn artifacts_in_words(&self) -> Message {
        match self.artifacts.text() {
            text if text.is_empty() => "The agent has completed the task.".into(),
            text => Message::from(excerpt(&text, MAX_REPEATED_CHARS))
                .with_metadata(REPEATS_ARTIFACTS, true),
        }
    }
}

fn completed_without(why: &str) -> Outcome {
    let message = Message::from(withheld(why)).with_metadata("ran", "yes");
    Outcome::done().with_message(message).with_reason(RESULT_WITHHELD)
}
