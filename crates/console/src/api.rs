//! The approvals API.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use countersign_gate::approvals::{Approvals, Channel, Counted, Inbox, Refusal, RequestDetails};
use countersign_protocol::{Error, json};
use countersign_server::Handle;
use countersign_trust::Caller;
use http::request::Parts;
use serde_json::json;

use crate::APPROVALS_PATH;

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
        .layer(DefaultBodyLimit::max(MAX_BALLOT_BYTES))
        .with_state(Api { approvals, handle })
}

async fn list(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
) -> Result<Json<Inbox>, Refused> {
    Ok(Json(api.approvals.list(&caller).await?))
}

async fn show(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(task): Path<String>,
) -> Result<Json<RequestDetails>, Refused> {
    Ok(Json(api.approvals.show(&caller, &task).await?))
}

async fn decide(
    State(api): State<Api>,
    Authenticated(caller): Authenticated,
    Path(task): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Counted>, Refused> {
    let body = body.map_err(|_| json::too_large("the decision", MAX_BALLOT_BYTES))?;
    let ballot = json::parse(&body, json::DEFAULT_MAX_DEPTH)?;
    Ok(Json(api.approvals.decide(&caller, Channel::Api, &task, &ballot).await?))
}

struct Authenticated(Caller);

impl FromRequestParts<Api> for Authenticated {
    type Rejection = Refused;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, Refused> {
        Ok(Self(api.handle.authenticate(request).await?))
    }
}

struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let reason = self.0.code().1;
        let body = json!({ "error": { "reason": reason, "message": self.0.to_string() } });
        crate::refused(Json(body), &self.0)
    }
}
