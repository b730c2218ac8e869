//! What a caller sees whose framework takes auth-required for a pause of its own.
//!
//! Such a caller sees a wait for approval as working. Only its view changes: the stored task, and
//! what everyone else is shown, stay in auth-required.

use countersign_protocol::{
    Artifact, Part, Reply, SendMessageResponse, StreamResponse, Task, TaskState, TaskStatus,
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

/// Repeats an ended task's status text as an artifact, if its own artifacts have no text.
///
/// This is for the answer to a blocking send. Of a task that has artifacts, Google's ADK shows its
/// model their text and nothing else, so a denial would reach it as an empty answer.
pub(crate) fn add_status_artifact(task: &mut Task) {
    let text = task.status.text();
    let has_text = task.artifacts.iter().any(|artifact| !artifact.text().is_empty());
    if task.status.state.is_terminal() && !text.is_empty() && !has_text {
        task.artifacts.push(Artifact::new("status", [Part::text(text)]));
    }
}
