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
    Outcome, REPEATS_ARTIFACTS, bare_reply, canceled, forgetting_effects,
};
use countersign_protocol::{Message, Role, StreamResponse, TaskState, TaskStatus, json};
use countersign_trust::Inspection;
use serde_json::Value;

use self::artifacts::Artifacts;
use self::screen::Screen;
use super::context::{Context, Stop};
use super::end::{shortened, without_result};
use super::result::{UNREADABLE, withheld};
use crate::model::{Ending, Reason};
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
    /// A question, or the end of its task.
    Status(TaskStatus),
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
    let Context { gate, turn, .. } = context;
    let answered = case.agent_task.as_mut().and_then(|task| task.question.take());
    let screen =
        Screen { in_text: fronted.secrets(&gate.secrets, None), in_files: gate.secrets.clone() };
    let head = context.intent_log().head();
    let published = match head.version {
        0 => Default::default(),
        _ => head.fold(gate.store().log(&head.id, 0, head.seq, usize::MAX).await?),
    };
    let inspection = Inspection::new(gate.artifacts.clone());
    let artifacts = Artifacts::new(turn, &screen, inspection, published);
    let mut relay =
        Relay { context, screen: &screen, artifacts, progress: None, progress_bytes: 0 };

    let last = match Taken::in_result(&result?) {
        None => return Ok(completed_without(UNREADABLE)),
        Some(Taken::Reply(reply)) => Ok(Last::Reply(*reply)),
        Some(Taken::Task(id)) => {
            case.agent_task = Some(AgentTask { id: id.clone(), question: None });
            let answered = answered.map(|(question, _)| question);
            relay.follow(fronted.agent.follow(session.as_ref(), id, answered)).await?
        }
    };
    relay.artifacts.finish().await?;
    case.streamed = relay.artifacts.digests_of_appended();
    if let (Ok(Last::Status(status)), Some(task)) = (&last, &mut case.agent_task)
        && status.state.is_paused()
    {
        task.question = Some((Question::of(status), case.outline.number));
    }
    Ok(match last {
        Ok(Last::Reply(reply)) => match relay.checked(reply).await {
            Ok(reply) => bare_reply(reply),
            Err(why) => completed_without(&why),
        },
        Ok(Last::Status(status)) => relay.outcome_of(status).await,
        Err(why) => without_result(&Ending::unknown(why), &screen.in_text),
    })
}

impl Relay<'_> {
    /// The inner error says why the outcome of the agent's task cannot be known.
    async fn follow(&mut self, mut task: Following<'_>) -> Result<Result<Last, String>, Stop> {
        let log = self.context.intent_log();
        loop {
            let status = match log.or_hand_over(task.next()).await? {
                Err(why) => return Ok(Err(why)),
                Ok(StreamResponse::Message(reply)) => return Ok(Ok(Last::Reply(reply))),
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
            if status.state.is_settled() {
                return Ok(Ok(Last::Status(status)));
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

    /// Every ending has a text, since many frameworks show their model only the last status.
    async fn outcome_of(&self, status: TaskStatus) -> Outcome {
        let Context { gate, skill, .. } = self.context;
        if status.state == TaskState::Failed {
            let cause = skill.backend.info().loggable(&status.text());
            tracing::warn!(agent = skill.id(), ?cause, "the agent has failed its task");
            let text = "The agent failed; the gate's log has its words. It may have done some work";
            return without_result(&Ending::after_call(Reason::AgentFailed, text), &gate.secrets);
        }
        let said = match status.message.filter(|said| !said.parts.is_empty()) {
            Some(said) => Some(self.checked(said).await),
            None => None,
        };
        let or_else = |ours: &str| match said.clone() {
            Some(Ok(theirs)) => theirs,
            Some(Err(why)) => format!("{ours} Its message is withheld, because it {why}.").into(),
            None => ours.into(),
        };
        let ending = |ours| or_else(ours).with_metadata("ran", "yes");
        match status.state {
            TaskState::InputRequired => {
                let pause = Outcome::need_input(or_else("The agent needs more input."), ());
                forgetting_effects(pause.expires_in(gate.expiry))
            }
            TaskState::Rejected => Outcome::reject(ending("The agent declined the request."))
                .with_reason(Reason::AgentRejected.code()),
            TaskState::Canceled => {
                canceled(ending("The agent's task was canceled. It may have done some work."))
            }
            _ => match (self.artifacts.why_withheld(), said) {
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
            text => Message::from(shortened(&text, MAX_REPEATED_CHARS))
                .with_metadata(REPEATS_ARTIFACTS, true),
        }
    }
}

fn completed_without(why: &str) -> Outcome {
    let message = Message::from(withheld(why)).with_metadata("ran", "yes");
    Outcome::done().with_message(message).with_reason("RESULT_WITHHELD")
}
