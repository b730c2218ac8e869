//! The gate as an MCP server, for chat clients. It keeps no sessions, so any replica can answer.
//!
//! Internal to Countersign: use the `countersign` binary.

mod calls;
mod repeats;
mod report;
mod tools;

use std::sync::{Arc, OnceLock};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use countersign_engine::Observation;
use countersign_gate::approvals::Approvals;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{Handle, ServiceAccess, engine_of, with_status};
use countersign_trust::{Caller, Oidc};
use http::HeaderMap;
use http::header::{ORIGIN, WWW_AUTHENTICATE};
use rmcp::model::ProtocolVersion;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};
use url::Url;

use self::calls::Chat;
pub use self::tools::server_config;

pub const PATH: &str = "/mcp";
static VERSIONS: [ProtocolVersion; 3] =
    [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2026_07_28];
const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

struct Endpoint {
    chat: Chat,
    providers: Vec<Oidc>,
    service: StreamableHttpService<Chat, NeverSessionManager>,
}

/// One authenticated HTTP request.
struct Visit {
    caller: Caller,
    headers: HeaderMap,
    /// Set by a call that the caller has no right to, since MCP wants HTTP's own status for that.
    refusal: OnceLock<Error>,
}

pub fn routes(approvals: Approvals, handle: Handle, providers: Vec<Oidc>) -> Router {
    // Every request needs a credential and passes our own check of `Origin`, so the host adds nothing.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(ServiceAccess(&handle).limits().max_bytes);
    let chat = Chat { approvals, handle };
    let handler = chat.clone();
    let service = StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);
    Router::new()
        .route(PATH, any(serve))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}{PATH}"), get(metadata))
        .with_state(Arc::new(Endpoint { chat, providers, service }))
}

async fn serve(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    endpoint.answer(request).await.unwrap_or_else(|error| endpoint.refuse(&error))
}

/// RFC 9728.
async fn metadata(State(endpoint): State<Arc<Endpoint>>) -> Json<Value> {
    let (gate, providers) = (endpoint.chat.approvals.gate(), &endpoint.providers);
    let mut document = json!({ "resource": format!("{}{PATH}", endpoint.chat.handle.url()), "resource_name": gate.name(), "bearer_methods_supported": ["header"] });
    if !providers.is_empty() {
        document["authorization_servers"] = providers.iter().map(Oidc::issuer).collect();
    }
    if providers.iter().any(countersign_trust::oidc::reads_scopes) {
        document["scopes_supported"] =
            gate.offers().filter(|it| it.listed).map(|it| it.scope).collect();
    }
    Json(document)
}

impl Endpoint {
    async fn answer(&self, request: Request) -> Result<Response, Error> {
        let ((mut head, body), handle) = (request.into_parts(), &self.chat.handle);
        let own_origin = Url::parse(handle.url())
            .map(|it| it.origin().ascii_serialization())
            .unwrap_or_default();
        if head.headers.get(ORIGIN).is_some_and(|it| *it != own_origin) {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "a page of another site cannot call this endpoint",
            ));
        }
        let caller = ServiceAccess(handle).admit_confined(&head).await?;
        let stated = head.headers.get("mcp-protocol-version");
        let version = VERSIONS
            .iter()
            .map(ProtocolVersion::as_str)
            .find(|it| stated.is_some_and(|stated| stated == it));
        engine_of(handle)
            .observe(Observation::Request { binding: "mcp", version: version.unwrap_or("other") });
        let body = ServiceAccess(handle).read_json(&head, body).await?;
        let visit =
            Arc::new(Visit { caller, headers: head.headers.clone(), refusal: OnceLock::new() });
        head.extensions.insert(visit.clone());
        let response = self.service.handle(Request::from_parts(head, Body::from(body))).await;
        visit.refusal.get().cloned().map_or(Ok(response.map(Body::new)), Err)
    }

    fn refuse(&self, error: &Error) -> Response {
        let body =
            json!({ "jsonrpc": "2.0", "error": { "code": -32600, "message": error.to_string() } });
        let mut response = with_status(Json(body).into_response(), error);
        if let Some(challenge) = response.headers_mut().get_mut(WWW_AUTHENTICATE) {
            let comma = if error.kind() == ErrorKind::Unauthenticated { "" } else { "," };
            let (scheme, gate_url) =
                (challenge.to_str().unwrap_or_default(), self.chat.handle.url());
            if let Ok(longer) =
                format!("{scheme}{comma} resource_metadata=\"{gate_url}{METADATA_PATH}{PATH}\"")
                    .try_into()
            {
                *challenge = longer;
            }
        }
        response
    }
}
