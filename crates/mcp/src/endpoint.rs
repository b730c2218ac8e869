//! The HTTP side: the routes, the checks of origin and credential, and OAuth discovery.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{self, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use countersign_backend::RpcError;
use countersign_backend::mcp::wire;
use countersign_engine::Observation;
use countersign_gate::Gate;
use countersign_gate::proxy::ExposedServer;
use countersign_protocol::{Error, ErrorKind};
use countersign_server::{Handle, ServiceAccess, engine_of, with_status};
use countersign_trust::{Caller, Oidc, oidc};
use futures_util::FutureExt;
use http::header::{ACCEPT, ALLOW, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, broadcast, mpsc};
use url::Url;

use crate::context::{Context, Shared};
use crate::lines::Lines;
use crate::reply::{Reply, error_response};
use crate::request::{Message, Request, VERSIONS, header};
use crate::session::{Session, new_session_id};
use crate::{exposed, skills};

pub const PATH: &str = "/mcp";

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

struct Endpoint {
    shared: Arc<Shared>,
    providers: Vec<Oidc>,
    own_origin: String,
}

/// `retention` is how long ended tasks are kept, unless that is for ever.
pub fn routes(
    gate: Arc<Gate>,
    handle: Handle,
    providers: Vec<Oidc>,
    retention: Option<Duration>,
) -> Router {
    let lines = Lines::default();
    gate.connect(Arc::new(lines.clone()));
    let own_origin = Url::parse(handle.url()).map(|url| url.origin().ascii_serialization());
    let shared = Arc::new(Shared {
        streams: Semaphore::new(
            ServiceAccess(&handle).limits().max_streams.min(Semaphore::MAX_PERMITS),
        ),
        gate,
        handle,
        retention,
        lines,
        handed_over: Default::default(),
        in_flight: Default::default(),
        parked: Default::default(),
        changed_sessions: broadcast::Sender::new(64),
    });
    Router::new()
        .route(PATH, any(serve_skills))
        .route(&format!("{PATH}/{{name}}"), any(serve_exposed))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}{PATH}"), get(metadata))
        .route(&format!("{METADATA_PATH}{PATH}/{{name}}"), get(metadata))
        .with_state(Arc::new(Endpoint {
            shared,
            providers,
            own_origin: own_origin.unwrap_or_default(),
        }))
}

async fn serve_skills(
    State(endpoint): State<Arc<Endpoint>>,
    request: extract::Request,
) -> Response {
    endpoint.respond(None, request).await.unwrap_or_else(|error| endpoint.refuse(&error))
}

async fn serve_exposed(
    State(endpoint): State<Arc<Endpoint>>,
    Path(name): Path<String>,
    request: extract::Request,
) -> Response {
    endpoint.respond(Some(&name), request).await.unwrap_or_else(|error| endpoint.refuse(&error))
}

/// The protected resource metadata of RFC 9728, which tells a client where to get a token. One
/// token serves `/mcp` and all that is below it.
async fn metadata(State(endpoint): State<Arc<Endpoint>>) -> Json<Value> {
    let gate = &endpoint.shared.gate;
    // A client may try only the first, so those that can issue it a token go first.
    let mut providers = endpoint.providers.clone();
    providers.retain(|provider| !oidc::gate_options(provider).is_only_for_sign_in);
    providers.sort_by_key(|provider| !oidc::serves_people(provider));
    let mut document = json!({
        "resource": format!("{}{PATH}", endpoint.shared.handle.url()),
        "resource_name": gate.name(),
        "bearer_methods_supported": ["header"],
    });
    if !providers.is_empty() {
        document["authorization_servers"] = providers.iter().map(Oidc::issuer).collect();
    }
    if providers.iter().any(oidc::reads_scopes) {
        document["scopes_supported"] = gate.listed_scopes().into();
    }
    Json(document)
}

impl Endpoint {
    /// `name` is that of an exposed server.
    ///
    /// `Host` is not checked. That would add nothing, since every request needs a credential and
    /// passes the check of `Origin`.
    async fn respond(
        &self,
        name: Option<&str>,
        request: extract::Request,
    ) -> Result<Response, Error> {
        let Shared { gate, handle, lines, .. } = &*self.shared;
        let (head, body) = request.into_parts();
        if head.headers.get(ORIGIN).is_some_and(|origin| *origin != self.own_origin) {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "a page of another site cannot call this endpoint",
            ));
        }
        let caller = ServiceAccess(handle).admit_confined(&head).await?;
        let stated = header(&head.headers, wire::VERSION_HEADER);
        let version = VERSIONS.into_iter().find(|known| stated == Some(known)).unwrap_or("other");
        engine_of(handle).observe(Observation::Request { binding: "mcp", version });
        let server = match name.map(|name| gate.exposed_server(name)) {
            Some(None) => {
                let problem = "the gate exposes no MCP server with this name";
                return Ok((StatusCode::NOT_FOUND, error_body(problem)).into_response());
            }
            server => server.flatten(),
        };
        let session_id = header(&head.headers, wire::SESSION_HEADER).unwrap_or_default().to_owned();
        let in_session = server.as_ref().filter(|_| !session_id.is_empty());
        match (&head.method, in_session) {
            (&Method::POST, _) => {}
            (&Method::GET, Some(_)) => {
                return self
                    .serve(server, caller, head, Request { session_id, ..Request::default() })
                    .await;
            }
            (&Method::DELETE, Some(server)) => {
                Session::new(engine_of(handle), &caller, server.name(), &session_id).end().await?;
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            _ => return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response()),
        }
        let body = ServiceAccess(handle).read_json(&head, body).await?;
        match Message::read(&body, &head.headers) {
            Ok(Message::Request(request)) => {
                return self.serve(server, caller, head, request).await;
            }
            Ok(Message::Notification { method, params }) if method == wire::CANCELLED => {
                let name = name.unwrap_or_default();
                exposed::cancel(&self.shared, &caller, name, &session_id, &params["requestId"]);
            }
            Ok(Message::Notification { .. }) => {}
            Ok(Message::Response { id, answer }) => {
                lines.answer(&caller, id.as_str().unwrap_or_default(), answer);
            }
            Err(refusal) => {
                let (id, error) = *refusal;
                return Ok(error_response(&id, error, true, false));
            }
        }
        Ok(StatusCode::ACCEPTED.into_response())
    }

    async fn serve(
        &self,
        server: Option<ExposedServer>,
        caller: Caller,
        http: Parts,
        request: Request,
    ) -> Result<Response, Error> {
        let mut accepted =
            http.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let can_stream = accepted.any(|types| types.contains(wire::EVENT_STREAM));
        let new_session = (server.is_some() && request.method == "initialize")
            .then(|| new_session_id(&request.params["capabilities"]));
        let (reply, (outlet, said)) = (Reply::to(&request, can_stream), mpsc::channel(16));
        let outlet = can_stream.then_some(outlet);
        let context =
            Arc::new(Context { shared: self.shared.clone(), caller, http, request, outlet });
        let work = match server {
            Some(server) if context.http.method == Method::GET => {
                async move { exposed::stream_changes(&context, &server).await }.boxed()
            }
            Some(server) => async move { exposed::serve(context, &server).await }.boxed(),
            None => async move { skills::serve(&context).await }.boxed(),
        };
        let mut response = reply.send(work, said).await?;
        if let Some(id) = new_session.and_then(|id| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(wire::SESSION_HEADER, id);
        }
        Ok(response)
    }

    /// A JSON-RPC error under its HTTP status. Any `WWW-Authenticate` challenge also points to the
    /// metadata.
    fn refuse(&self, error: &Error) -> Response {
        let mut response = with_status(error_body(&error.to_string()).into_response(), error);
        if let Some(challenge) = response.headers_mut().get_mut(WWW_AUTHENTICATE) {
            let comma = if error.kind() == ErrorKind::Unauthenticated { "" } else { "," };
            let scheme = challenge.to_str().unwrap_or_default();
            let gate_url = self.shared.handle.url();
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

fn error_body(message: &str) -> Json<Value> {
    Json(json!({ "jsonrpc": "2.0", "error": RpcError::new(RpcError::INVALID_REQUEST, message) }))
}
