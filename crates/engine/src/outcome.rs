//! How a turn ends.

use std::time::Duration;

use countersign_protocol::{Artifact, Message, Part, TaskState};
use serde::Serialize;
use serde_json::Value;

use crate::reason;
use crate::store::RecordWrite;

/// How a turn ends. The engine turns it into events, so a task cannot be left running.
#[derive(Clone, Debug)]
#[must_use = "return the outcome from the handler"]
pub struct Outcome {
    pub(crate) state: TaskState,
    pub(crate) message: Option<Message>,
    pub(crate) reason: Option<String>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) saved: Value,
    pub(crate) expires_in: Option<Duration>,
    pub(crate) is_reply: bool,
    /// Whether to withdraw the artifacts that the turn has published.
    pub(crate) withdraws: bool,
    /// Whether the reply stays a bare message whatever the turn has published.
    pub(crate) is_always_bare: bool,
    pub(crate) forgets_effects: bool,
    pub(crate) records: Vec<RecordWrite>,
}

impl Outcome {
    fn new(state: TaskState, message: Option<Message>) -> Self {
        Self {
            state,
            message,
            reason: None,
            artifacts: Vec::new(),
            saved: Value::Null,
            expires_in: None,
            is_reply: false,
            withdraws: false,
            is_always_bare: false,
            forgets_effects: false,
            records: Vec::new(),
        }
    }

    /// Completes the task with an artifact. Text or a JSON value becomes one named `result`.
    pub fn complete(artifact: impl Into<Artifact>) -> Self {
        Self::done().with_artifact(artifact)
    }

    /// Completes the task with a typed value, as a JSON artifact named `result`.
    pub fn complete_with(output: impl Serialize) -> Self {
        match serde_json::to_value(output) {
            Ok(data) => Self::complete(Part::data(data).with_media_type("application/json")),
            Err(error) => Self::agent_error(&error),
        }
    }

    /// Completes the task with the artifacts that the turn has already streamed, if any.
    pub fn done() -> Self {
        Self::new(TaskState::Completed, None)
    }

    /// Answers with a message instead of a task.
    ///
    /// A turn that has published something, or run for 20 ms, already has a task. That task
    /// completes with this message, and only a blocking send still gets the bare message.
    pub fn reply(message: impl Into<Message>) -> Self {
        Self { is_reply: true, ..Self::done().with_message(message) }
    }

    /// Declines the task.
    pub fn reject(why: impl Into<Message>) -> Self {
        Self::new(TaskState::Rejected, Some(why.into()))
    }

    /// Fails the task. Unlike a handler's error, which is only logged, the caller reads `why`.
    pub fn fail(why: impl Into<Message>) -> Self {
        Self::new(TaskState::Failed, Some(why.into()))
    }

    /// Pauses until the client's next message. The next turn reads `state` with
    /// [`Turn::saved`](crate::Turn::saved).
    pub fn need_input(prompt: impl Into<Message>, state: impl Serialize) -> Self {
        Self::pause(TaskState::InputRequired, prompt.into(), state)
    }

    /// Pauses until the agent's own code sends the task a signal. A client's message never wakes
    /// it. The next turn reads `state` with [`Turn::saved`](crate::Turn::saved).
    pub fn need_auth(prompt: impl Into<Message>, state: impl Serialize) -> Self {
        Self::pause(TaskState::AuthRequired, prompt.into(), state)
    }

    fn pause(paused: TaskState, prompt: Message, state: impl Serialize) -> Self {
        match serde_json::to_value(state) {
            Ok(saved) => Self { saved, ..Self::new(paused, Some(prompt)) },
            Err(error) => Self::agent_error(&error),
        }
    }

    /// Fails the task with `AGENT_ERROR`. The cause is logged and never shown to the caller, since
    /// an error's text can hold anything.
    pub(crate) fn agent_error(cause: &dyn std::fmt::Display) -> Self {
        tracing::error!(cause = ?cause.to_string(), "the handler failed");
        Self::fail(
            "The agent failed. Its operator will find the cause in the log, under this task's id.",
        )
        .with_reason(reason::AGENT_ERROR)
    }

    /// Fails the task with `ARTIFACT_REFUSED`, and withdraws the turn's artifacts.
    pub(crate) fn artifact_refused(why: &str) -> Self {
        let text = format!(
            "An artifact was withheld because it {why}. \
             Whatever the agent did to make it has been done."
        );
        Self { withdraws: true, ..Self::fail(text).with_reason(reason::ARTIFACT_REFUSED) }
    }

    /// Wakes a paused task after this long, with [`Wake::Expired`](crate::Wake::Expired). The
    /// timer survives restarts.
    pub fn expires_in(mut self, wait: Duration) -> Self {
        self.expires_in = Some(wait);
        self
    }

    /// Adds an artifact, or replaces the one with the same id.
    pub fn with_artifact(mut self, artifact: impl Into<Artifact>) -> Self {
        self.artifacts.push(artifact.into());
        self
    }

    /// Sets the status message.
    pub fn with_message(mut self, message: impl Into<Message>) -> Self {
        self.message = Some(message.into());
        self
    }

    /// Sets a stable code for programs, in the status message's `metadata.reason`.
    pub fn with_reason(mut self, code: impl Into<String>) -> Self {
        self.reason = Some(code.into());
        self
    }
}

/// Adds record writes to the commit that ends a turn.
///
/// They must be unconditional: the handler has returned by then, so nothing could retry a conflict.
pub fn with_records(
    mut outcome: Outcome,
    records: impl IntoIterator<Item = RecordWrite>,
) -> Outcome {
    outcome.records.extend(records);
    outcome
}

/// Sets the task's saved state. If the outcome ends the task, only the commit hook reads it.
pub fn with_saved(outcome: Outcome, saved: Value) -> Outcome {
    Outcome { saved, ..outcome }
}

/// Like [`Outcome::reply`], and a blocking send gets the bare message even if the task has paused
/// or has artifacts.
pub fn bare_reply(message: Message) -> Outcome {
    Outcome { is_always_bare: true, ..Outcome::reply(message) }
}

/// Ends the task as canceled, for a turn whose work was canceled elsewhere.
pub fn canceled(message: Message) -> Outcome {
    Outcome::new(TaskState::Canceled, Some(message)).with_reason(reason::CANCELED)
}

/// Forgets the task's effects in the commit that pauses it, so that a later turn can use their
/// names for new ones.
pub fn forgetting_effects(outcome: Outcome) -> Outcome {
    Outcome { forgets_effects: true, ..outcome }
}
