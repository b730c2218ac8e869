//! Canceling a fronted agent's task whose question will never be answered, because the gate's task
//! has ended. The ending's commit leaves an outbox entry, so this survives a restart.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_protocol::Timestamp;
use serde_json::Value;

use crate::approvals::Approvals;
use crate::approvals::outbox::Follower;
use crate::records;
use crate::records::outbox::UNANSWERED_FOLLOWER;

struct Unanswered;

/// The follower that does it, with its name.
pub fn follower() -> (String, Arc<dyn Follower>) {
    (UNANSWERED_FOLLOWER.into(), Arc::new(Unanswered))
}

#[async_trait]
impl Follower for Unanswered {
    async fn catch_up(
        &self,
        Approvals { gate, tasks, .. }: &Approvals,
        task_id: &str,
        _: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        let head = tasks.head(task_id).await.map_err(|error| error.to_string())?;
        let case = records::case::load(gate.store(), &head).await;
        let case = case.map_err(|error| error.to_string())?.unwrap_or_default();
        let (Some(fronted), Some(theirs)) =
            (gate.fronted.get(&head.owner.agent), case.unanswered_task())
        else {
            return Ok(None);
        };
        // An agent that refuses, or has lost the task, would only say the same again.
        match fronted.agent.cancel(theirs).await {
            Err(error) if error.is_transient() => Err(gate.secrets.scrub_text(&error.to_string())),
            _ => Ok(None),
        }
    }
}
