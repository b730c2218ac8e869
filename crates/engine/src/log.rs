//! A task's append-only log. Each entry is one event of its streams and webhooks.

use std::sync::Arc;

use countersign_protocol::{
    Artifact, DISCARDED_ARTIFACTS, Message, Metadata, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskStatus, TaskStatusUpdateEvent,
};
use countersign_trust::{Identity, MasterKey, SetupError};
use serde::{Deserialize, Serialize};

use crate::defaults::is_default;
use crate::head::Head;

/// The text that is shown in place of a secret.
pub const HIDDEN: &str = "[hidden]";
/// The member of a task's metadata that is `true` once its payloads have been erased.
pub const ERASED: &str = "erased";
/// The member of a status message's metadata that is `true` if its text only repeats the task's
/// artifacts. Such a message does not join the history, which would be a third copy.
pub const REPEATS_ARTIFACTS: &str = "repeatsArtifacts";

/// A client's message, with the parts of its request that a handler can read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Received {
    pub message: Message,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "is_default")]
    pub accepted_output_modes: Vec<String>,
    /// The extensions that the caller asked for and the agent knows.
    #[serde(skip_serializing_if = "is_default")]
    pub extensions: Vec<String>,
    /// Who sent it, with the rights that they had then.
    #[serde(skip_serializing_if = "is_default")]
    pub sender: Identity,
    /// The real `message` and `metadata`, encrypted. If this is set, those two are placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub sealed: Option<String>,
}

/// Binds a sealed message to its task, so that it cannot be unsealed as another task's.
fn purpose(task_id: &str) -> String {
    format!("message of task {task_id}")
}

impl Received {
    pub(crate) fn seal(&mut self, task_id: &str, key: &MasterKey) {
        let secret = (&self.message, std::mem::take(&mut self.metadata));
        self.sealed = Some(countersign_trust::seal(key, &purpose(task_id), &secret));
        let real = std::mem::replace(&mut self.message, HIDDEN.into());
        self.message.message_id = real.message_id;
        self.message.task_id = real.task_id;
        self.message.context_id = real.context_id;
    }

    /// The message as the client sent it, decrypted if it was sealed.
    pub fn unsealed(self: &Arc<Self>, key: &MasterKey) -> Result<Arc<Self>, SetupError> {
        let Some(sealed) = &self.sealed else { return Ok(self.clone()) };
        let Message { task_id, context_id, .. } = &self.message;
        let (mut message, metadata): (Message, _) =
            countersign_trust::unseal(key, &purpose(task_id), sealed)?;
        (message.task_id, message.context_id) = (task_id.clone(), context_id.clone());
        Ok(Arc::new(Self { message, metadata, sealed: None, ..Self::clone(self) }))
    }
}

/// One change to a task. This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Status {
        status: TaskStatus,
        /// The client's message that caused it.
        #[serde(default, skip_serializing_if = "is_default")]
        received: Option<Arc<Received>>,
        /// The ids of the artifacts that this entry withdraws, such as those of a crashed attempt.
        #[serde(default, skip_serializing_if = "is_default")]
        discarded: Vec<String>,
    },
    Chunk {
        artifact: Artifact,
        #[serde(default, skip_serializing_if = "is_default")]
        append: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        last: bool,
    },
}

impl Entry {
    /// The entry as readers of the task see it.
    pub fn into_event(self, task_id: &str, context_id: &str) -> StreamResponse {
        match self {
            Self::Status { status, discarded, .. } => {
                let mut update = TaskStatusUpdateEvent::default();
                (update.task_id, update.context_id) = (task_id.into(), context_id.into());
                update.status = status;
                if !discarded.is_empty() {
                    update.metadata.insert(DISCARDED_ARTIFACTS.into(), discarded.into());
                }
                StreamResponse::StatusUpdate(update)
            }
            Self::Chunk { artifact, append, last } => {
                let mut update = TaskArtifactUpdateEvent::default();
                (update.task_id, update.context_id) = (task_id.into(), context_id.into());
                update.artifact = artifact;
                update.append = append;
                update.last_chunk = last;
                StreamResponse::ArtifactUpdate(update)
            }
        }
    }
}

impl Head {
    /// Builds the task as it stood after `entries`, which must be a prefix of its log. With no
    /// entries, the task has its current status, and no history or artifacts.
    pub fn fold(&self, entries: impl IntoIterator<Item = Entry>) -> Task {
        let mut task = Task::default();
        (task.id, task.context_id) = (self.id.clone(), self.context_id.clone());
        task.status = self.status.clone();
        let terms = self.terms.clone().with_correlation_id(self.correlation_id());
        countersign_protocol::write_terms(&terms, &mut task.metadata);
        if self.erased {
            task.metadata.insert(ERASED.into(), true.into());
        }
        for entry in entries {
            match entry {
                Entry::Status { status, received, discarded } => {
                    match received {
                        Some(received) => task.history.push(Arc::unwrap_or_clone(received).message),
                        // A message that pauses or ends the task joins the history. Progress
                        // messages do not.
                        None if status.state.is_settled() => {
                            let is_new =
                                |said: &&Message| !said.metadata.contains_key(REPEATS_ARTIFACTS);
                            task.history.extend(status.message.as_ref().filter(is_new).cloned())
                        }
                        None => {}
                    }
                    if !discarded.is_empty() {
                        task.artifacts.retain(|kept| !discarded.contains(&kept.artifact_id));
                    }
                    task.status = status;
                }
                chunk => task.apply(chunk.into_event("", "")),
            }
        }
        task
    }
}
