//! Reading an agent's task until it ends or asks something.
//!
//! The stream that answers the message is read for as long as it lasts. After that the task is
//! polled, and never subscribed to: the 0.3 SDKs begin a subscription with no snapshot, so it would
//! leave a gap, and some wait for ever on a task that a restart has orphaned.

use std::time::Duration;

use countersign_client::ClientError;
use countersign_protocol::{
    ErrorKind, Message, StreamResponse, Task, TaskState, TaskStatus, TaskStatusUpdateEvent,
    Timestamp,
};
use countersign_trust::digest;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::link::{LOST, Link};

pub(super) type Events = BoxStream<'static, Result<StreamResponse, ClientError>>;

/// The pause between polls starts short, and doubles while nothing changes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A stream that is silent for this long may have missed the task's end, as it does in some SDKs
/// after a cancel. So the task is polled beside it.
const QUIET: Duration = Duration::from_secs(2);
pub(super) const POLL_TIMEOUT: Duration = Duration::from_secs(10);

/// The agent's ids for its task and its question are kept in the head of the gate's task.
pub(super) const MAX_ID_BYTES: usize = 1024;

/// Tells one question of an agent from the next. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    message_id: String,
    at: Option<Timestamp>,
}

impl Question {
    pub fn of(status: &TaskStatus) -> Self {
        let id = status.message.as_ref().map_or("", |message| &message.message_id);
        let is_long = id.len() > MAX_ID_BYTES;
        let message_id = if is_long { digest::of_bytes(id.as_bytes()) } else { id.into() };
        Self { message_id, at: status.timestamp }
    }

    /// Whether a snapshot's status is this question still. Agents leave it in place until they next
    /// report, and some take its message out once it is answered.
    pub(super) fn is_still(&self, status: &TaskStatus) -> bool {
        status.state.is_paused()
            && status.timestamp == self.at
            && (status.message.is_none() || Self::of(status) == *self)
    }
}

pub struct Following<'a> {
    agent: &'a Link,
    task_id: String,
    /// Unset once the stream has closed, and in a process that did not send the message.
    events: Option<Events>,
    answered: Option<Question>,
    /// What to make of the task if the stream ends here and the task has not: a bare message's
    /// reply, or an error's failure. The Python SDK leaves its task as it is after either.
    if_last: Option<StreamResponse>,
    last_polled: Option<Task>,
    pause: Duration,
    has_logged_failure: bool,
}

impl<'a> Following<'a> {
    pub(super) fn new(
        agent: &'a Link,
        events: Option<Events>,
        task_id: String,
        answered: Option<Question>,
    ) -> Self {
        Self {
            agent,
            task_id,
            events,
            answered,
            if_last: None,
            last_polled: None,
            pause: Duration::ZERO,
            has_logged_failure: false,
        }
    }

    /// The task's next event, or a snapshot that shows something new. No status has the state
    /// auth-required, and one in input-required is a new question.
    ///
    /// The error says, for the requester, why the task's outcome cannot be known.
    pub async fn next(&mut self) -> Result<StreamResponse, String> {
        let limit = self.agent.info.time_limit(&Default::default());
        let silent_until = Instant::now() + limit.length;
        loop {
            if let Ok(Some(event)) = timeout_at(silent_until, self.wait_for_event()).await {
                return Ok(event);
            }
            match (self.poll().await?, self.if_last.take_if(|_| self.events.is_none())) {
                (Some(task), _) if task.status.state.is_settled() => {
                    return Ok(StreamResponse::Task(task));
                }
                (_, Some(last)) => return Ok(last),
                (Some(task), None) => return Ok(StreamResponse::Task(task)),
                (None, None) => {}
            }
            if Instant::now() >= silent_until {
                return Err(format!("The agent has said nothing of its task for {limit}"));
            }
        }
    }

    /// The stream's next event. `None` when it is time to poll.
    async fn wait_for_event(&mut self) -> Option<StreamResponse> {
        let Some(events) = &mut self.events else {
            sleep(self.pause).await;
            self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            return None;
        };
        match timeout(QUIET, events.next()).await.ok()? {
            Some(Ok(event)) if ["", &self.task_id].contains(&event.task_id()) => {
                return Some(self.read_event(event));
            }
            Some(Err(error)) => {
                self.agent.note(&error).await;
                self.if_last = was_raised(&error).then(|| status_update(TaskState::Failed, None));
            }
            _ => {}
        }
        self.events = None;
        None
    }

    /// A bare message is progress, unless the stream turns out to end with it.
    fn read_event(&mut self, mut event: StreamResponse) -> StreamResponse {
        self.if_last = None;
        match &mut event {
            StreamResponse::Task(task) => self.read_status(&mut task.status, true),
            StreamResponse::StatusUpdate(update) => self.read_status(&mut update.status, false),
            StreamResponse::Message(message) => {
                let progress = status_update(TaskState::Working, Some(message.clone()));
                self.if_last = Some(event);
                return progress;
            }
            _ => {}
        }
        event
    }

    /// The task, if it shows something new. While the stream is open, only its end counts: the
    /// stream would go on to repeat anything else.
    async fn poll(&mut self) -> Result<Option<Task>, String> {
        let mut task = match timeout(POLL_TIMEOUT, self.agent.task(&self.task_id)).await {
            Ok(Ok(task)) => task,
            Ok(Err(_)) if self.events.is_some() => return Ok(None),
            Ok(Err(error)) if error.kind() == Some(ErrorKind::TaskNotFound) => {
                return Err(LOST.into());
            }
            Ok(Err(error)) if error.kind() == Some(ErrorKind::TooLarge) => {
                return Err("The agent's task is too large for the gate to read".into());
            }
            Ok(Err(error)) => {
                let is_first = !std::mem::replace(&mut self.has_logged_failure, true);
                if is_first || error.kind() == Some(ErrorKind::Unauthenticated) {
                    self.agent.note(&error).await;
                }
                return Ok(None);
            }
            Err(_) => return Ok(None),
        };
        self.read_status(&mut task.status, true);
        task.history.clear();
        let is_early = self.events.is_some() && !task.status.state.is_settled();
        if is_early || self.last_polled.as_ref() == Some(&task) {
            return Ok(None);
        }
        (self.last_polled, self.pause) = (Some(task.clone()), SHORTEST_PAUSE);
        Ok(Some(task))
    }

    /// Corrects a status to what it means for the gate.
    ///
    /// An agent in auth-required that keeps its stream open will go on by itself. One that closes
    /// it wants a message, as with any other question, unless it is on our library.
    fn read_status(&mut self, status: &mut TaskStatus, is_snapshot: bool) {
        if status.state == TaskState::Working {
            self.answered = None;
        }
        if is_snapshot && self.answered.as_ref().is_some_and(|question| question.is_still(status)) {
            (status.state, status.message) = (TaskState::Working, None);
        } else if status.state == TaskState::AuthRequired {
            let goes_on = self.events.is_some() || self.agent.is_on_our_library();
            status.state = if goes_on { TaskState::Working } else { TaskState::InputRequired };
        }
    }
}

fn status_update(state: TaskState, message: Option<Message>) -> StreamResponse {
    let mut update = TaskStatusUpdateEvent::default();
    (update.status.state, update.status.message) = (state, message);
    StreamResponse::StatusUpdate(update)
}

/// Whether an error in a stream is the agent's own, and not one of the way to it.
fn was_raised(error: &ClientError) -> bool {
    use ErrorKind::*;
    error.kind().is_some_and(|kind| {
        !matches!(
            kind,
            Unauthenticated | RateLimited | Unavailable | InvalidAgentResponse | TooLarge
        )
    })
}
