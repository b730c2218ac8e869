//! Telling people of requests that wait, through the gate's durable outbox.

pub mod slack;
pub mod webhook;

use std::time::Duration;

use countersign_gate::approval::{Story, Waiting};
use countersign_protocol::{TaskState, Timestamp};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The plan that waits for approval, if one does.
fn waiting(story: &Story) -> Option<&Waiting> {
    story.request.as_ref().filter(|_| story.state == TaskState::AuthRequired)
}

/// When to remind people of a plan: `before` its expiry, but not in the first half of its life.
fn reminder_time(request: &Waiting, before: Duration) -> Timestamp {
    let life = request.plan.expires_at.since(request.plan.created_at);
    request.plan.created_at + (life - before.min(life / 2))
}
