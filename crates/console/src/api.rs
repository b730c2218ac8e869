//! The approvals API: list the waiting requests, show one, and vote on it; list the grants,
//! and revoke one.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use countersign_gate::approvals::{
    Approvals, Channel, Counted, Grants, Inbox, Refusal, RequestDetails,
};
use countersign_gate::display::grant::GrantView;
use countersign_protocol::{Error, json};
use countersign_server::Handle;
use countersign_trust::Caller;
use http::request::Parts;
use serde_json::json;

use crate::refusal::with_refusal_status;

/// Where the approvals API is, below the gate's base URL.
pub const APPROVALS_PATH: &str = "/api/approvals";
pub const GRANTS_PATH: &str = "/api/grants";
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

struct Authenticated(Caller);

impl FromRequestParts<Api> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let caller = api.handle.authenticate(request).await?;
        api.approvals.notice(&caller).await;
        Ok(Self(caller))
    }
}

/// A refusal, sent as JSON.
struct ApiError(Refusal);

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
