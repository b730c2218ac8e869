//! What a task's ending tells a caller that may send again.

use countersign_engine::reason;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Task, TaskState};

/// The caller's own task that a gate says has this change already.
pub fn duplicate_of(task: &Task) -> Option<&str> {
    let original = task.status.message.as_ref()?.metadata.get("duplicateOf")?.as_str();
    original.filter(|_| task.status.state == TaskState::Rejected)
}

pub fn missed_its_deadline(task: &Task) -> bool {
    task.status.reason() == Some(reason::DEADLINE_EXCEEDED)
}

pub fn was_withdrawn(task: &Task) -> bool {
    task.status.state == TaskState::Canceled || missed_its_deadline(task)
}

/// Whether the task has ended with nothing run, and with no approver having said no.
pub fn came_to_nothing(task: &Task) -> bool {
    let is_refused = matches!(task.status.state, TaskState::Failed | TaskState::Rejected)
        && stated_ran(&task.status) == Some("no");
    was_withdrawn(task) || is_refused && task.status.reason() != Some("APPROVAL_DENIED")
}
