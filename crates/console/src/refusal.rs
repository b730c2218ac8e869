//! Turning a refusal into an HTTP response.

use axum::Json;
use axum::response::{IntoResponse, Response};
use countersign_gate::approvals::Refusal;
use countersign_protocol::Error;
use countersign_server::with_status;
use http::StatusCode;
use serde_json::json;

/// Responds with `body`, under the status and headers that the refusal calls for.
pub(crate) fn with_refusal_status(body: impl IntoResponse, refusal: &Refusal) -> Response {
    if let Refusal::Protocol(error) = refusal {
        return with_status(body.into_response(), error);
    }
    let status = StatusCode::from_u16(refusal.code().0).unwrap_or(StatusCode::CONFLICT);
    (status, body).into_response()
}

/// A refusal, sent as JSON.
pub(crate) struct ApiError(Refusal);

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let reason = self.0.code().1;
        let body = json!({ "error": { "reason": reason, "message": self.0.to_string() } });
        with_refusal_status(Json(body), &self.0)
    }
}
