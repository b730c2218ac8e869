//! The ways in for approvers and operators.
//!
//! Internal to Countersign: use the `countersign` binary.

mod api;
mod health;

use std::sync::Arc;

use axum::Router;
use countersign_gate::Gate;
use countersign_gate::approval::Desk;
use countersign_server::{Handle, engine_of};

/// Where the approvals API is, below the gate's base URL.
pub const APPROVALS_PATH: &str = "/api/approvals";

/// The gate's routes that are not A2A.
pub fn routes(gate: Arc<Gate>, handle: Handle) -> Router {
    let desk = Desk::new(gate, engine_of(&handle).clone());
    api::routes(desk, handle.clone()).merge(health::routes(handle))
}
