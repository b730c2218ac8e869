//! What a response's status says of whether its call ran. No I/O.

use http::StatusCode;
use reqwest::Response;

use super::redirect::{adds_slash, location};
use crate::{CallError, ToolError};

/// Whether a redirect only adds or removes a `/` at the end of the path. A router does that before
/// any handler runs.
pub(super) fn only_mends_slash(response: &Response) -> bool {
    let (from, to) = (response.url(), location(response));
    response.status() == StatusCode::TEMPORARY_REDIRECT
        && to.is_some_and(|to| adds_slash(&to, from) || adds_slash(from, &to))
}

/// The error for a status that is not 2xx. `said` is the start of the response's body.
pub(super) fn error_of(status: StatusCode, said: &str) -> CallError {
    let answer = if said.is_empty() { status.to_string() } else { format!("{status}: {said}") };
    match status.as_u16() {
        // The endpoint has moved for good, so nothing was there to act.
        301 | 308 => CallError::Refused(format!(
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
        // Any other redirect can follow an action: a FastAPI handler's is a 307. A 5xx can come
        // from a proxy that has lost the answer, or from a handler that failed after its change.
        _ => CallError::NoAnswer(format!("The API answered HTTP {answer}")),
    }
}
