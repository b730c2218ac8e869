//! The approvals API: list the waiting requests, show one, and vote on it; list the grants,
//! and revoke one; fetch a receipt.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use countersign_gate::approvals::{Approvals, Channel, Counted, Grants, Inbox, RequestDetails};
use countersign_gate::display::grant::GrantView;
use countersign_gate::evidence::receipt::Bundle;
use countersign_protocol::json;
use countersign_server::Handle;
use countersign_trust::Caller;
use http::request::Parts;

use crate::refusal::ApiError;

/// Where the approvals API is, below the gate's base URL.
pub const APPROVALS_PATH: &str = "/api/approvals";
pub const GRANTS_PATH: &str = "/api/grants";
pub const RECEIPTS_PATH: &str = "/api/receipts";
const MAX_BALLOT_BYTES: usize = 16 << 10;

#[derive(Clone)]
struct Api {
    approvals: Approvals,
    handle: Handle,
}

pub(crate) fn routes(approvals: Approvals, handle: Handle) -> Router {
    Router::new()
        .route(APPROVALS_PATH, get(list))
        .route(&format!("{APPROVALS_PATH}/{{task}}"), get(show))
        .route(&format!("{APPROVALS_PATH}/{{task}}/decision"), post(decide))
        .route(GRANTS_PATH, get(grants))
        .route(&format!("{GRANTS_PATH}/{{grant}}"), delete(revoke))
        .route(&format!("{RECEIPTS_PATH}/{{task}}"), get(receipt))
        .layer(DefaultBodyLimit::max(MAX_BALLOT_BYTES))
        .with_state(Api { approvals, handle })
}

async fn list(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
) -> Result<Json<Inbox>, ApiError> {
    Ok(Json(api.approvals.list(&caller).await?))
}

async fn show(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(task): Path<String>,
) -> Result<Json<RequestDetails>, ApiError> {
    Ok(Json(api.approvals.show(&caller, &task).await?))
}

async fn decide(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(task): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Counted>, ApiError> {
    let body = body.map_err(|_| json::too_large("the decision", MAX_BALLOT_BYTES))?;
    let ballot = json::parse(&body, json::DEFAULT_MAX_DEPTH)?;
    Ok(Json(api.approvals.decide(&caller, Channel::Api, &task, &ballot).await?))
}

async fn grants(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
) -> Result<Json<Grants>, ApiError> {
    Ok(Json(api.approvals.grants(&caller).await?))
}

async fn revoke(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(grant): Path<String>,
) -> Result<Json<GrantView>, ApiError> {
    Ok(Json(api.approvals.revoke(&caller, &grant).await?))
}

async fn receipt(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(task): Path<String>,
) -> Result<Json<Bundle>, ApiError> {
    Ok(Json(api.approvals.receipt(&caller, &task).await?))
}

struct Authenticated(Caller);

impl FromRequestParts<Api> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let caller = api.handle.authenticate(request).await?;
        api.approvals.notice(&caller).await;
        Ok(Self(caller))
    }
}
