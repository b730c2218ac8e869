//! A task's append-only log. Each entry is one event of its streams and webhooks.

use std::sync::Arc;

use countersign_protocol::{
    Artifact, DISCARDED_ARTIFACTS, Message, Metadata, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskStatus, TaskStatusUpdateEvent,
};
use countersign_trust::{Identity, MasterKey, SetupError};
use serde::{Deserialize, Serialize};

use crate::head::{Head, is_default};

/// What stands in place of a secret.
pub const HIDDEN: &str = "[hidden]";
/// The member of a task's metadata that is `true` once its payloads have been erased.
pub const ERASED: &str = "erased";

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
    /// The real `message` and `metadata`, where those here only stand in for them.
    #[serde(skip_serializing_if = "is_default")]
    pub sealed: Option<String>,
}

fn purpose(task_id: &str) -> String {
    format!("message of task {task_id}")
}

impl Received {
    pub(crate) fn seal(&mut self, task_id: &str, key: &MasterKey) {
        self.sealed = Some(countersign_trust::seal(
            key,
            &purpose(task_id),
            &(&self.message, std::mem::take(&mut self.metadata)),
        ));
        let real = std::mem::replace(&mut self.message, HIDDEN.into());
        (self.message.message_id, self.message.task_id, self.message.context_id) =
            (real.message_id, real.task_id, real.context_id);
    }

    /// A logged message as it was sent.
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
        /// The artifacts of a cut-off attempt.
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
                (update.artifact, update.append, update.last_chunk) = (artifact, append, last);
                StreamResponse::ArtifactUpdate(update)
            }
        }
    }
}

impl Head {
    /// The task as it stood after these entries, which are the start of its log. With no entries,
    /// it is the task's present status alone.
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
                        // Progress is transient. A question or a last word is part of the conversation.
                        None if status.state.is_settled() => {
                            task.history.extend(status.message.clone())
                        }
                        None => {}
                    }
                    if !discarded.is_empty() {
                        task.artifacts.retain(|it| !discarded.contains(&it.artifact_id));
                    }
                    task.status = status;
                }
                chunk => task.apply(chunk.into_event("", "")),
            }
        }
        task
    }
}
