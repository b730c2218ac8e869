//! The two ways in which an approver reaches the gate over HTTP.
//!
//! | Module | What it has |
//! |---|---|
//! | [`web`] | The pages, for people with a browser |
//! | `api` | The approvals API, in JSON, for `countersign approvals` and other programs |
//! | `refusal` | The HTTP status that both give to a refusal |
//!
//! Internal to Countersign: use the `countersign` binary.

mod api;
mod refusal;
pub mod web;

use axum::Router;
use countersign_gate::approvals::Approvals;
use countersign_server::Handle;

pub use self::api::{APPROVALS_PATH, GRANTS_PATH, RECEIPTS_PATH};

pub fn routes(approvals: Approvals, handle: Handle, settings: web::Settings) -> Router {
    api::routes(approvals.clone(), handle.clone()).merge(web::routes(approvals, handle, settings))
}
