//! Those who are told of waiting requests: Slack, webhooks and supervising agents. Each is a
//! [`Follower`](countersign_gate::approvals::outbox::Follower) of the gate's outbox.
//!
//! Internal to Countersign: use the `countersign` binary.

pub mod slack;
pub mod supervisor;
pub mod webhook;

use std::time::Duration;

use countersign_gate::approvals::{Approvals, RequestDetails, TaskView};
use countersign_protocol::{TaskState, Timestamp, json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Has `tell` go through the task's story, and keeps its memo even if it fails part of the way.
async fn catch_up<Memo: Default + Serialize + DeserializeOwned>(
    approvals: &Approvals,
    task_id: &str,
    kept: &mut Value,
    tell: impl AsyncFnOnce(&TaskView, &mut Memo) -> Result<Option<Timestamp>, String>,
) -> Result<Option<Timestamp>, String> {
    let story = approvals.public_view(task_id).await.map_err(|it| it.to_string())?;
    let mut memo = Memo::deserialize(&*kept).unwrap_or_default();
    let again = tell(&story, &mut memo).await;
    *kept = json::to_value(&memo);
    again
}

/// The plan that waits for approval, if one does.
fn waiting(story: &TaskView) -> Option<&RequestDetails> {
    story.request.as_ref().filter(|_| story.state == TaskState::AuthRequired)
}

/// When to remind people of a plan: `before` its expiry, but not in the first half of its life.
fn reminder_time(request: &RequestDetails, before: Duration) -> Timestamp {
    let life = request.plan.expires_at.since(request.plan.created_at);
    request.plan.created_at + (life - before.min(life / 2))
}
