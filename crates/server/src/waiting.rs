//! What a caller sees whose framework takes auth-required for a pause of its own.
//!
//! Such a caller sees a wait for approval as working. Only its view changes: the stored task, and
//! what everyone else is shown, stay in auth-required.

use countersign_protocol::{
    Artifact, Reply, SendMessageResponse, StreamResponse, Task, TaskState, TaskStatus,
};

fn show_as_working(status: &mut TaskStatus) {
    if status.state == TaskState::AuthRequired {
        status.state = TaskState::Working;
    }
}

pub(crate) fn hide_in_event(mut event: StreamResponse) -> StreamResponse {
    match &mut event {
        StreamResponse::Task(task) => show_as_working(&mut task.status),
        StreamResponse::StatusUpdate(update) => show_as_working(&mut update.status),
        _ => {}
    }
    event
}

pub(crate) fn hide_in_reply(reply: &mut Reply) {
    match reply {
        Reply::Task(task) | Reply::Sent(SendMessageResponse::Task(task)) => {
            show_as_working(&mut task.status)
        }
        Reply::Tasks(page) => {
            page.tasks.iter_mut().for_each(|task| show_as_working(&mut task.status))
        }
        _ => {}
    }
}

/// Repeats a task's status message as an artifact, unless its own artifacts' text says it all.
///
/// This is for the answer to a blocking send. Of a task that has artifacts, Google's ADK reads
/// those and nothing else, so it would miss a denial, a failure or a question.
pub(crate) fn add_status_artifact(task: &mut Task) {
    let is_plain_success =
        task.status.state == TaskState::Completed && task.status.reason().is_none();
    let has_text = task.artifacts.iter().any(|artifact| !artifact.text().is_empty());
    let is_said = task.artifacts.is_empty() || is_plain_success && has_text;
    if let Some(message) = task.status.message.as_ref().filter(|_| !is_said) {
        task.artifacts.push(Artifact::new("countersign-status", message.parts.clone()));
    }
}
