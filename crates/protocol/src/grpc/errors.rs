//! Protocol errors as gRPC statuses.

use std::collections::HashMap;

use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::{self, BAD_REQUEST, DOMAIN, ERROR_INFO, Error, ErrorKind};

fn code(kind: ErrorKind) -> Code {
    match kind.mapping().grpc {
        "INVALID_ARGUMENT" => Code::InvalidArgument,
        "NOT_FOUND" => Code::NotFound,
        "UNIMPLEMENTED" => Code::Unimplemented,
        "FAILED_PRECONDITION" => Code::FailedPrecondition,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        "PERMISSION_DENIED" => Code::PermissionDenied,
        "RESOURCE_EXHAUSTED" => Code::ResourceExhausted,
        "UNAVAILABLE" => Code::Unavailable,
        _ => Code::Internal,
    }
}

/// Writes an error. It travels in headers, which clients cap at 8 KiB, so long texts are truncated.
pub fn status(error: Error) -> Status {
    let short = |text: &str| text[..text.floor_char_boundary(400)].to_owned();
    let text = |value: &Value| short(value.as_str().unwrap_or_default());
    let mut details = ErrorDetails::with_error_info(error.kind().reason(), DOMAIN, HashMap::new());
    let violations =
        error.details().iter().filter_map(|detail| detail["fieldViolations"].as_array());
    for violation in violations.flatten() {
        details
            .add_bad_request_violation(text(&violation["field"]), text(&violation["description"]));
    }
    if let Some(wait) = error.retry_after() {
        details.set_retry_info(Some(wait));
    }
    let mut status =
        Status::with_error_details(code(error.kind()), short(error.message()), details);
    if let Some(wait) = error.retry_after() {
        status.metadata_mut().insert("retry-after", wait.as_secs().into());
    }
    status
}

/// Reads an error.
pub fn read_status(status: &Status) -> Error {
    let given = status.get_error_details();
    let info = given
        .error_info()
        .map(|info| json!({ "@type": ERROR_INFO, "reason": info.reason, "domain": info.domain }));
    let violations = given.bad_request().map(|bad_request| {
        let violations = bad_request.field_violations.iter().map(
            |violation| json!({ "field": violation.field, "description": violation.description }),
        );
        json!({ "@type": BAD_REQUEST, "fieldViolations": violations.collect::<Value>() })
    });
    let retry = given.retry_info().and_then(|info| info.retry_delay).map(error::retry_info);
    let kind = match status.code() {
        // tonic gives this code for a message over its size limit.
        Code::OutOfRange => Some(ErrorKind::TooLarge),
        other => ErrorKind::find(|mapping| code(mapping.kind) == other),
    };
    error::received(
        kind.unwrap_or(ErrorKind::Internal),
        status.message(),
        Some(&info.into_iter().chain(violations).chain(retry).collect()),
    )
}
