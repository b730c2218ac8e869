//! Turning a refusal into an HTTP response.

use axum::response::{IntoResponse, Response};
use countersign_gate::approvals::Refusal;
use countersign_server::with_status;
use http::StatusCode;

/// Responds with `body`, under the status and headers that the refusal calls for.
pub(crate) fn with_refusal_status(body: impl IntoResponse, refusal: &Refusal) -> Response {
    if let Refusal::Protocol(error) = refusal {
        return with_status(body.into_response(), error);
    }
    let status = StatusCode::from_u16(refusal.code().0).unwrap_or(StatusCode::CONFLICT);
    (status, body).into_response()
}
