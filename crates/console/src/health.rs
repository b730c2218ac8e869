//! Probes for a supervisor or load balancer.

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use countersign_server::{Handle, engine_of};
use http::StatusCode;

pub(crate) fn routes(handle: Handle) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(handle)
}

/// An MCP server that is down does not count: the gate must stay reachable to say so.
async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if engine_of(&handle).is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the gate is stopping\n");
    }
    if engine_of(&handle).has_store().await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be used\n")
    }
}
