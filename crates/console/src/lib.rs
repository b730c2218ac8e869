//! The web pages and the approvals API.
//!
//! Internal to Countersign: use the `countersign` binary.

mod api;
pub mod web;

use axum::Router;
use axum::response::{IntoResponse, Response};
use countersign_gate::approvals::{Approvals, Refusal};
use countersign_server::{Handle, with_status};
use http::StatusCode;

/// Where the approvals API is, below the gate's base URL.
pub const APPROVALS_PATH: &str = "/api/approvals";

pub fn routes(approvals: Approvals, handle: Handle, settings: web::Settings) -> Router {
    api::routes(approvals.clone(), handle.clone()).merge(web::routes(approvals, handle, settings))
}

/// A body, with the status and headers that a refusal calls for.
fn refused(body: impl IntoResponse, refusal: &Refusal) -> Response {
    match refusal {
        Refusal::Protocol(error) => with_status(body.into_response(), error),
        _ => (StatusCode::from_u16(refusal.code().0).unwrap_or(StatusCode::CONFLICT), body)
            .into_response(),
    }
}
