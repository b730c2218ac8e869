//! `/metrics`.

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use countersign_gate::approval::{Desk, OBSERVE_SCOPE};
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{Handle, with_status};
use http::header::CONTENT_TYPE;
use http::request::Parts;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn routes(desk: Desk, handle: Handle) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state((desk, handle))
}

async fn scrape(State((desk, handle)): State<(Desk, Handle)>, request: Parts) -> Response {
    match admit(&handle, &request).await {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], desk.gate().metrics().await).into_response(),
        Err(error) => with_status(format!("{error}\n").into_response(), &error),
    }
}

async fn admit(handle: &Handle, request: &Parts) -> Result<(), Error> {
    let caller = handle.authenticate(request).await?;
    caller.require_scope(OBSERVE_SCOPE)?;
    let problem = "the metrics count every tenant, so they are for an identity that is in none";
    if caller.tenant().is_empty() {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::PermissionDenied, problem))
    }
}
