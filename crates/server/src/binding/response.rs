//! Building HTTP responses.

use axum::response::{IntoResponse, Response};
use countersign_protocol::{Error, ErrorKind, Version, header};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};

use crate::service::Context;

pub(super) const JSON: &str = "application/json";

pub(super) fn respond(content_type: &'static str, body: String) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static(content_type))], body).into_response()
}

/// Sets the HTTP status and headers that correspond to an error.
pub fn with_status(mut response: Response, error: &Error) -> Response {
    let kind = error.kind();
    *response.status_mut() =
        StatusCode::from_u16(kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let advice = match kind {
        ErrorKind::Unauthenticated => Some((WWW_AUTHENTICATE, "Bearer")),
        ErrorKind::PermissionDenied => {
            Some((WWW_AUTHENTICATE, "Bearer error=\"insufficient_scope\""))
        }
        ErrorKind::Unavailable => Some((RETRY_AFTER, "1")),
        _ => None,
    };
    if let Some((name, value)) = advice {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if let Some(wait) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, wait.as_secs().into());
    }
    response
}

/// Tells the caller which of the extensions that it asked for are active.
pub(super) fn with_extensions(mut response: Response, context: &Context) -> Response {
    if !context.extensions.is_empty()
        && let Ok(list) = context.extensions.join(",").try_into()
    {
        let name = if context.version == Version::V0_3 {
            header::LEGACY_EXTENSIONS
        } else {
            header::EXTENSIONS
        };
        response.headers_mut().insert(name, list);
    }
    response
}
