//! What an exposed server's caller gets in the end.

use countersign_backend::{CallError, Output, RpcError};
use countersign_engine::gate_api::Head;
use countersign_protocol::{Part, Task, TaskState, json};
use serde_json::Value;

use crate::model::Ending;
use crate::model::artifacts::{ANSWER_TYPE, NO_RESULT_TYPE, RESULT};
use crate::records;
use crate::redact::Secrets;

#[derive(Debug)]
pub enum Answer {
    /// The server's own result, which may say `isError`.
    Result(Value),
    /// The server's own JSON-RPC error.
    Error(RpcError),
    /// Why the gate has neither to give, in words.
    Problem(String),
}

impl Answer {
    /// From `{"result": …}` or `{"error": …}`.
    pub(super) fn own(mut answer: Value) -> Self {
        match answer.get("error").map(json::from_value) {
            Some(Ok(error)) => Self::Error(error),
            _ => Self::Result(answer["result"].take()),
        }
    }

    /// For a request that no skill makes, such as a listing.
    pub(super) fn of_failure(error: CallError, secrets: &Secrets) -> Self {
        match error {
            CallError::Failed(error) => match error.answer {
                Some(answer) => Self::own(secrets.scrub(answer)),
                None => Self::Problem(secrets.scrub_text(&error.text)),
            },
            unanswered => Self::Problem(Ending::from(unanswered).text),
        }
    }

    /// The answer of a task that has ended.
    pub fn of_task(task: &Task) -> Self {
        let own_in = |parts: &[Part]| {
            parts.iter().find(|part| part.media_type == ANSWER_TYPE)?.as_data().cloned()
        };
        let result = task.artifact(RESULT).filter(|_| task.status.state == TaskState::Completed);
        let Some((first, rest)) = result.and_then(|result| result.parts.split_first()) else {
            let own = task.status.message.as_ref().and_then(|message| own_in(&message.parts));
            return own.map_or_else(|| Self::Problem(task.status.text()), Self::own);
        };
        let problem = |text: &str| Self::Problem(text.into());
        match (first.as_data(), own_in(rest)) {
            _ if first.media_type == NO_RESULT_TYPE => Self::Problem(task.status.text()),
            (Some(data), Some(mut answer)) => {
                answer["result"]["structuredContent"] = data.clone();
                Self::own(answer)
            }
            (None, Some(answer)) => Self::own(answer),
            (Some(result), None) if result[Output::RECONCILED_KEY] == true => problem(
                "The call ran and took effect, but the tool's answer was lost. Do not repeat it.",
            ),
            (Some(result), None) if result["content"].is_array() => Self::Result(result.clone()),
            _ => problem("The call ran, but the gate no longer has the tool's own answer."),
        }
    }
}

/// Whether an open task's intent has been committed, so that its call may be running.
pub fn has_begun(head: &Head) -> bool {
    records::case::from_saved(&head.saved)
        .map_or(true, |case| case.is_some_and(|case| case.called_at.is_some()))
}
