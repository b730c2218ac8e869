//! The ways in for approvers, operators and chat clients.
//!
//! Internal to Countersign: use the `countersign` binary.

mod api;
pub mod brief;
mod health;
pub mod mcp;
mod metrics;
pub mod notify;
pub mod web;

use axum::Router;
use axum::response::{IntoResponse, Response};
use countersign_gate::approval::{Desk, Refusal};
use countersign_server::{Handle, with_status};
use countersign_trust::Oidc;
use http::StatusCode;

/// Where the approvals API is, below the gate's base URL.
pub const APPROVALS_PATH: &str = "/api/approvals";

/// The gate's routes that are not A2A.
pub fn routes(desk: Desk, handle: Handle, settings: web::Settings, providers: Vec<Oidc>) -> Router {
    api::routes(desk.clone(), handle.clone())
        .merge(metrics::routes(desk.clone(), handle.clone()))
        .merge(mcp::routes(desk.clone(), handle.clone(), providers))
        .merge(web::routes(desk, handle.clone(), settings))
        .merge(health::routes(handle))
}

/// A body, with the status and headers that a refusal calls for.
fn refused(body: impl IntoResponse, refusal: &Refusal) -> Response {
    match refusal {
        Refusal::Protocol(error) => with_status(body.into_response(), error),
        _ => (StatusCode::from_u16(refusal.code().0).unwrap_or(StatusCode::CONFLICT), body)
            .into_response(),
    }
}

fn sentence(words: &impl std::fmt::Display) -> String {
    let mut words = format!("{words}.");
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    words
}
