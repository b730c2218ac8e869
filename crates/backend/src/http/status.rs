//! What a response's status says of whether its call ran. No I/O.

use http::StatusCode;

use crate::{CallError, ToolError};

/// The error for a status that is not 2xx. `said` is the start of the response's body.
pub(super) fn error_of(status: StatusCode, said: &str) -> CallError {
    let answer = if said.is_empty() { status.to_string() } else { format!("{status}: {said}") };
    match status.as_u16() {
        // These ask for the same request to be sent elsewhere, so this one was not acted on.
        301 | 307 | 308 => CallError::Refused(format!(
            "The API redirected the call with HTTP {status}, and the gate follows no redirect"
        )),
        // These come before any handler: from access control, a rate limit or the server itself.
        401 | 403 | 407 | 408 | 421 | 425 | 429 => {
            CallError::Refused(format!("The API refused the call with HTTP {answer}"))
        }
        400..500 => CallError::Failed(ToolError {
            text: format!("HTTP {answer}"),
            answer: None,
            // This is the answer to an idempotency key whose first request has not ended.
            may_be_busy: status == StatusCode::CONFLICT,
        }),
        // A 302 or 303 can follow an action, or lead to a sign-in page. A 5xx can come from a proxy
        // that has lost the answer, or from a handler that failed after its change.
        _ => CallError::NoAnswer(format!("The API answered HTTP {answer}")),
    }
}
