//! Tasks, and the events that change them.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::wire::one_of;
use crate::{Artifact, Message, Metadata, Timestamp};

enumeration! {
    /// Where a task stands. It prints as `auth-required`, `completed` and so on.
    pub enum TaskState {
        /// Not known.
        #[default]
        Unspecified = 0 "TASK_STATE_UNSPECIFIED",
        /// Accepted and not yet started.
        Submitted = 1 "TASK_STATE_SUBMITTED",
        /// Running.
        Working = 2 "TASK_STATE_WORKING",
        /// Ended successfully.
        Completed = 3 "TASK_STATE_COMPLETED",
        /// Ended in an error.
        Failed = 4 "TASK_STATE_FAILED",
        /// Ended by its caller.
        Canceled = 5 "TASK_STATE_CANCELED",
        /// Paused until the client sends another message.
        InputRequired = 6 "TASK_STATE_INPUT_REQUIRED",
        /// Ended because the agent declined it.
        Rejected = 7 "TASK_STATE_REJECTED",
        /// Paused until it is authorized out of band.
        AuthRequired = 8 "TASK_STATE_AUTH_REQUIRED",
    }
}

impl TaskState {
    /// Whether the task has ended for good.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for input or authorization.
    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether the task has ended or paused, which is when a blocking send returns.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_paused()
    }

    /// The short name, which is also the name in A2A 0.3.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Submitted => "submitted",
            Self::Working => "working",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::InputRequired => "input-required",
            Self::Rejected => "rejected",
            Self::AuthRequired => "auth-required",
        }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

message! {
    /// A task's state, with what the agent said of it.
    #[derive(Debug)]
    pub struct TaskStatus {
        /// The state.
        state: TaskState = "state" [required],
        /// The agent's message: progress, a question, or why the task ended.
        message: Option<Message> = "message",
        /// When the status was set.
        timestamp: Option<Timestamp> = "timestamp",
    }
}

/// Whether a task stays in this state until its caller acts. A send's stream closes then.
pub fn is_up_to_caller(state: TaskState) -> bool {
    state.is_terminal() || state == TaskState::InputRequired
}

/// A status that was set at `timestamp`.
pub fn status_at(state: TaskState, message: Option<Message>, timestamp: Timestamp) -> TaskStatus {
    TaskStatus { state, message, timestamp: Some(timestamp) }
}

impl TaskStatus {
    /// The stable code in the message's `metadata.reason`, such as `DEADLINE_EXCEEDED`.
    pub fn reason(&self) -> Option<&str> {
        self.message.as_ref()?.metadata.get("reason")?.as_str()
    }

    /// The message's text, or an empty string.
    pub fn text(&self) -> String {
        self.message.as_ref().map(Message::text).unwrap_or_default()
    }
}

message! {
    /// A unit of work, as it stood at one moment.
    #[derive(Debug)]
    pub struct Task {
        /// Chosen by the agent.
        id: String = "id" [required],
        /// The conversation that it belongs to.
        context_id: String = "contextId",
        /// Where it stands.
        status: TaskStatus = "status" [required],
        /// What it has produced.
        artifacts: Vec<Artifact> = "artifacts",
        /// The messages exchanged, oldest first.
        history: Vec<Message> = "history",
        /// Free-form members.
        metadata: Metadata = "metadata",
    }
}

impl Task {
    /// The artifact with this name or id.
    pub fn artifact(&self, name: &str) -> Option<&Artifact> {
        self.artifacts.iter().find(|artifact| artifact.name == name || artifact.artifact_id == name)
    }

    /// The next message of this conversation. It continues the task if that is unfinished, and
    /// otherwise starts a new one that refers to it.
    pub fn follow_up(&self, message: impl Into<Message>) -> Message {
        let mut message = message.into();
        message.context_id.clone_from(&self.context_id);
        if self.status.state.is_terminal() {
            message.reference_task_ids.push(self.id.clone());
        } else {
            message.task_id.clone_from(&self.id);
        }
        message
    }

    /// Brings the task up to date with an event from a stream or a push notification.
    pub fn apply(&mut self, event: StreamResponse) {
        match event {
            StreamResponse::Task(task) => *self = task,
            StreamResponse::Message(message) => self.history.push(message),
            StreamResponse::StatusUpdate(update) => {
                if let Some(ids) =
                    update.metadata.get(DISCARDED_ARTIFACTS).and_then(|ids| ids.as_array())
                {
                    self.artifacts
                        .retain(|artifact| !ids.iter().any(|id| *id == *artifact.artifact_id));
                }
                self.status = update.status;
            }
            StreamResponse::ArtifactUpdate(update) => {
                let id = &update.artifact.artifact_id;
                match self.artifacts.iter_mut().rfind(|kept| kept.artifact_id == *id) {
                    Some(kept) if update.append => kept.append(update.artifact),
                    Some(kept) => *kept = update.artifact,
                    None => self.artifacts.push(update.artifact),
                }
            }
        }
    }
}

/// The key, in a status update's metadata, of the artifacts that a restarted turn withdrew.
pub const DISCARDED_ARTIFACTS: &str = "discardedArtifacts";

message! {
    /// A task's status changed.
    #[derive(Debug)]
    pub struct TaskStatusUpdateEvent {
        /// The task.
        task_id: String = "taskId" [required],
        /// The task's conversation.
        context_id: String = "contextId" [required],
        /// The new status.
        status: TaskStatus = "status" [required],
        /// Free-form members.
        metadata: Metadata = "metadata",
    }
}

message! {
    /// A task produced an artifact, or a chunk of one.
    #[derive(Debug)]
    pub struct TaskArtifactUpdateEvent {
        /// The task.
        task_id: String = "taskId" [required],
        /// The task's conversation.
        context_id: String = "contextId" [required],
        /// The artifact or chunk.
        artifact: Artifact = "artifact" [required],
        /// Whether it extends the artifact with the same id, instead of replacing it.
        append: bool = "append",
        /// Whether the artifact is now whole.
        last_chunk: bool = "lastChunk",
        /// Free-form members.
        metadata: Metadata = "metadata",
    }
}

/// One event of a stream, or the body of one push notification.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StreamResponse {
    /// The whole task. It replaces whatever the reader knew.
    Task(Task),
    /// A direct answer, with no task.
    Message(Message),
    /// A new status.
    StatusUpdate(TaskStatusUpdateEvent),
    /// A new artifact or chunk.
    ArtifactUpdate(TaskArtifactUpdateEvent),
}

impl StreamResponse {
    /// The id of the task that the event is about. Empty for a message with no task.
    pub fn task_id(&self) -> &str {
        match self {
            Self::Task(task) => &task.id,
            Self::Message(message) => &message.task_id,
            Self::StatusUpdate(update) => &update.task_id,
            Self::ArtifactUpdate(update) => &update.task_id,
        }
    }

    /// The status that the event carries, if any.
    pub fn status(&self) -> Option<&TaskStatus> {
        match self {
            Self::Task(task) => Some(&task.status),
            Self::StatusUpdate(update) => Some(&update.status),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}

message! {
    struct Payload {
        task: Option<Task> = "task",
        message: Option<Message> = "message",
        status_update: Option<TaskStatusUpdateEvent> = "statusUpdate",
        artifact_update: Option<TaskArtifactUpdateEvent> = "artifactUpdate",
    }
}

impl<'de> Deserialize<'de> for StreamResponse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let payload = Payload::deserialize(deserializer)?;
        let members = [
            payload.task.map(Self::Task),
            payload.message.map(Self::Message),
            payload.status_update.map(Self::StatusUpdate),
            payload.artifact_update.map(Self::ArtifactUpdate),
        ];
        one_of(members, "task, message, statusUpdate and artifactUpdate")
    }
}

/// An agent's answer to a message. It is always one of these two.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SendMessageResponse {
    /// The task that the message started or continued.
    Task(Task),
    /// A direct answer, with no task.
    Message(Message),
}

impl SendMessageResponse {
    /// The task, unless the agent answered directly.
    pub fn into_task(self) -> Option<Task> {
        if let Self::Task(task) = self { Some(task) } else { None }
    }
}

impl From<SendMessageResponse> for StreamResponse {
    fn from(response: SendMessageResponse) -> Self {
        match response {
            SendMessageResponse::Task(task) => Self::Task(task),
            SendMessageResponse::Message(message) => Self::Message(message),
        }
    }
}

impl<'de> Deserialize<'de> for SendMessageResponse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let payload = Payload::deserialize(deserializer)?;
        one_of(
            [payload.task.map(Self::Task), payload.message.map(Self::Message)],
            "task and message",
        )
    }
}
