//! What the gate knows of one conversation with a fronted agent: which task last sent a message,
//! and which tasks have a question that has not been answered.
//!
//! Frameworks keep a pending confirmation with the conversation, and take its answer in any task.
//! So a question's record outlasts a task that was canceled, or whose answer was denied.
//!
//! `conversation` is always the agent's id for it, which differs for each caller and agent.

use countersign_engine::gate_api::store::{Lifetime, RecordWrite, Store, StoreError};
use countersign_protocol::{TaskState, TaskStatus};

use super::read_or_default;

fn question_prefix(conversation: &str) -> String {
    format!("gate/question/1/{conversation}/")
}

pub fn put_question(conversation: &str, task_id: &str) -> RecordWrite {
    RecordWrite::put(question_prefix(conversation) + task_id, &()).lasting(Lifetime::WithTask)
}

pub fn delete_question(conversation: &str, task_id: &str) -> RecordWrite {
    RecordWrite::delete(question_prefix(conversation) + task_id)
}

/// The ids of the tasks that have a question, the earliest first.
pub async fn asking_tasks(
    store: &dyn Store,
    conversation: &str,
    limit: usize,
) -> Result<Vec<String>, StoreError> {
    let prefix = question_prefix(conversation);
    let keys = store.record_keys(&prefix, &format!("{prefix}{}", char::MAX), limit).await?;
    Ok(keys.iter().map(|key| key[prefix.len()..].into()).collect())
}

/// The task that last sent a message. While it is working, it holds the conversation's lock.
pub struct LastSender {
    key: String,
    version: u64,
    pub task_id: Option<String>,
    pub status: Option<TaskStatus>,
}

impl LastSender {
    pub async fn read(store: &dyn Store, conversation: &str) -> Result<Self, StoreError> {
        let key = format!("gate/sender/1/{conversation}");
        let (version, task_id): (_, Option<String>) = read_or_default(store, &key).await?;
        let status = match &task_id {
            Some(id) => store.head(id).await?.map(|head| head.status),
            None => None,
        };
        Ok(Self { key, version, task_id, status })
    }

    pub fn is_locked_against(&self, task_id: &str) -> bool {
        self.task_id.as_deref() != Some(task_id)
            && self.status.as_ref().is_some_and(|status| status.state == TaskState::Working)
    }

    /// Takes the lock, on condition that nobody else has since this was read.
    pub fn replace(&self, task_id: &str) -> RecordWrite {
        RecordWrite::put(&self.key, &task_id).lasting(Lifetime::WithTask).expecting(self.version)
    }
}
