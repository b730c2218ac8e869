//! The HTTP side: the routes, the checks of origin and credential, and OAuth discovery.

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
use countersign_trust::{Oidc, oidc};
use http::header::{ORIGIN, WWW_AUTHENTICATE};
use rmcp::model::ProtocolVersion;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};
use url::Url;

use crate::handler::{Handler, VERSIONS};
use crate::request::AuthenticatedRequest;

pub const PATH: &str = "/mcp";

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

struct Endpoint {
    handler: Handler,
    providers: Vec<Oidc>,
    service: StreamableHttpService<Handler, NeverSessionManager>,
}

pub fn routes(approvals: Approvals, handle: Handle, providers: Vec<Oidc>) -> Router {
    // The library's check of `Host` is off. It would add nothing, since every request needs a
    // credential and passes our own check of `Origin`.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(ServiceAccess(&handle).limits().max_bytes);
    let handler = Handler { approvals, handle };
    let shared = handler.clone();
    let service = StreamableHttpService::new(move || Ok(shared.clone()), Arc::default(), config);
    Router::new()
        .route(PATH, any(serve))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}{PATH}"), get(metadata))
        .with_state(Arc::new(Endpoint { handler, providers, service }))
}

async fn serve(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    endpoint.respond(request).await.unwrap_or_else(|error| endpoint.refuse(&error))
}

/// The protected resource metadata of RFC 9728, which tells a client where to get a token.
async fn metadata(State(endpoint): State<Arc<Endpoint>>) -> Json<Value> {
    let gate = endpoint.handler.approvals.gate();
    let providers = &endpoint.providers;
    let mut document = json!({
        "resource": format!("{}{PATH}", endpoint.handler.handle.url()),
        "resource_name": gate.name(),
        "bearer_methods_supported": ["header"],
    });
    if !providers.is_empty() {
        document["authorization_servers"] = providers.iter().map(Oidc::issuer).collect();
    }
    if providers.iter().any(oidc::reads_scopes) {
        document["scopes_supported"] =
            gate.offers().filter(|skill| skill.listed).map(|skill| skill.scope).collect();
    }
    Json(document)
}

impl Endpoint {
    async fn respond(&self, request: Request) -> Result<Response, Error> {
        let handle = &self.handler.handle;
        let (mut head, body) = request.into_parts();
        let own_origin = Url::parse(handle.url())
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default();
        if head.headers.get(ORIGIN).is_some_and(|origin| *origin != own_origin) {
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
            .find(|known| stated.is_some_and(|stated| stated == known));
        engine_of(handle)
            .observe(Observation::Request { binding: "mcp", version: version.unwrap_or("other") });
        let body = ServiceAccess(handle).read_json(&head, body).await?;
        let authenticated = Arc::new(AuthenticatedRequest {
            caller,
            headers: head.headers.clone(),
            refusal: OnceLock::new(),
        });
        head.extensions.insert(authenticated.clone());
        let response = self.service.handle(Request::from_parts(head, Body::from(body))).await;
        authenticated.refusal.get().cloned().map_or(Ok(response.map(Body::new)), Err)
    }

    /// A JSON-RPC error under its HTTP status. Any `WWW-Authenticate` challenge also points to the
    /// metadata.
    fn refuse(&self, error: &Error) -> Response {
        let body =
            json!({ "jsonrpc": "2.0", "error": { "code": -32600, "message": error.to_string() } });
        let mut response = with_status(Json(body).into_response(), error);
        if let Some(challenge) = response.headers_mut().get_mut(WWW_AUTHENTICATE) {
            let comma = if error.kind() == ErrorKind::Unauthenticated { "" } else { "," };
            let scheme = challenge.to_str().unwrap_or_default();
            let gate_url = self.handler.handle.url();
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
