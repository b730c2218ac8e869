//! Reading how a task ended, to decide whether to send its request again.

use countersign_engine::reason;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Task, TaskState};

/// If a gate rejected this task as a duplicate, the id of the caller's task that has the same
/// change.
pub fn duplicate_of(task: &Task) -> Option<&str> {
    let original = task.status.message.as_ref()?.metadata.get("duplicateOf")?.as_str();
    original.filter(|_| task.status.state == TaskState::Rejected)
}

pub fn missed_its_deadline(task: &Task) -> bool {
    task.status.reason() == Some(reason::DEADLINE_EXCEEDED)
}

/// Whether it was canceled or missed its deadline, before anything ran.
pub fn was_withdrawn(task: &Task) -> bool {
    (task.status.state == TaskState::Canceled || missed_its_deadline(task))
        && stated_ran(&task.status).is_none_or(|ran| ran == "no")
}

/// Whether the task ended without running anything. A denial by an approver does not count.
pub fn ended_without_running(task: &Task) -> bool {
    let is_refused = matches!(task.status.state, TaskState::Failed | TaskState::Rejected)
        && stated_ran(&task.status) == Some("no");
    was_withdrawn(task) || is_refused && task.status.reason() != Some("APPROVAL_DENIED")
}
