//! The routes that a load balancer and Prometheus call: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use countersign_gate::Gate;
use countersign_gate::approvals::OBSERVE_SCOPE;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{Handle, engine_of, with_status};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(gate: Arc<Gate>, handle: Handle) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready).with_state(handle.clone()))
        .route("/metrics", get(scrape).with_state((gate, handle)))
}

/// Whether the gate can take requests. A backend that is down does not make it unready, since the
/// gate must stay reachable to report that.
async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if engine_of(&handle).is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the gate is stopping\n");
    }
    if engine_of(&handle).is_ready().await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be used\n")
    }
}

async fn scrape(State((gate, handle)): State<(Arc<Gate>, Handle)>, request: Parts) -> Response {
    match authorize(&handle, &request).await {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], gate.metrics().await).into_response(),
        Err(error) => with_status(format!("{error}\n").into_response(), &error),
    }
}

async fn authorize(handle: &Handle, request: &Parts) -> Result<(), Error> {
    let caller = handle.authenticate(request).await?;
    caller.require_scope(OBSERVE_SCOPE)?;
    let problem = "the metrics count every tenant, so they are for an identity that is in none";
    if caller.tenant().is_empty() {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::PermissionDenied, problem))
    }
}
