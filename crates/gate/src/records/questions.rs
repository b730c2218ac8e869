//! The tasks of one conversation with a fronted agent whose question has not been answered.
//!
//! Frameworks keep a pending confirmation with the conversation, and take its answer in any task.
//! So a record outlasts a task that was canceled, or whose answer was denied.

use countersign_engine::gate_api::store::{Lifetime, RecordWrite, Store, StoreError};

/// `conversation` is the agent's id for it, which differs for each caller and agent.
fn prefix(conversation: &str) -> String {
    format!("gate/question/1/{conversation}/")
}

pub fn put(conversation: &str, task_id: &str) -> RecordWrite {
    RecordWrite::put(prefix(conversation) + task_id, &()).lasting(Lifetime::WithTask)
}

pub fn delete(conversation: &str, task_id: &str) -> RecordWrite {
    RecordWrite::delete(prefix(conversation) + task_id)
}

/// The id of one such task, the earliest.
pub async fn first(store: &dyn Store, conversation: &str) -> Result<Option<String>, StoreError> {
    let prefix = prefix(conversation);
    let keys = store.record_keys(&prefix, &format!("{prefix}{}", char::MAX), 1).await?;
    Ok(keys.first().map(|key| key[prefix.len()..].into()))
}
