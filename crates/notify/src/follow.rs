//! What Slack and webhooks have in common as followers of a task.

use std::time::Duration;

use countersign_gate::approvals::{Approvals, RequestDetails, TaskView};
use countersign_protocol::{TaskState, Timestamp, json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Runs `notify` on the task's public view and the follower's stored state, and returns when to be
/// called again. The state is stored even if `notify` fails partway, so that what it has sent is
/// not sent twice.
pub(crate) async fn catch_up<State: Default + Serialize + DeserializeOwned>(
    approvals: &Approvals,
    task_id: &str,
    stored: &mut Value,
    notify: impl AsyncFnOnce(&TaskView, &mut State) -> Result<Option<Timestamp>, String>,
) -> Result<Option<Timestamp>, String> {
    let view = approvals.public_view(task_id).await.map_err(|refusal| refusal.to_string())?;
    let mut state = State::deserialize(&*stored).unwrap_or_default();
    let again = notify(&view, &mut state).await;
    *stored = json::to_value(&state);
    again
}

/// The plan that waits for approval, if one does.
pub(crate) fn waiting_request(view: &TaskView) -> Option<&RequestDetails> {
    view.request.as_ref().filter(|_| view.state == TaskState::AuthRequired)
}

/// When to remind people of a plan: `before` it expires, but no earlier than halfway through its
/// lifetime.
pub(crate) fn reminder_time(request: &RequestDetails, before: Duration) -> Timestamp {
    let lifetime = request.plan.expires_at.since(request.plan.created_at);
    request.plan.created_at + (lifetime - before.min(lifetime / 2))
}
