//! The bindings. Each reads a request into a `Call`, and writes the service's answer.

mod body;
#[cfg(feature = "grpc")]
mod grpc;
mod jsonrpc;
pub(crate) mod rest;
mod sse;
mod well_known;

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use countersign_protocol::{CARD_PATH, Error, ErrorKind, JWKS_PATH, Version, header};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};

pub(crate) use self::body::Incoming;
use crate::service::{Context, Service};

const JSON: &str = "application/json";

pub(crate) fn router(service: Arc<Service>) -> Router {
    let router = Router::new();
    #[cfg(feature = "grpc")]
    let router = router.route(
        &format!("{}{{method}}", countersign_protocol::grpc::SERVICE_PATH),
        post(grpc::handle),
    );
    router
        .route("/", post(jsonrpc::handle))
        .route(&format!("{}/{{*route}}", rest::PATH), any(rest::handle))
        .route(CARD_PATH, get(well_known::card))
        .route(JWKS_PATH, get(well_known::keys))
        .with_state(service)
}

/// The version that a request names in its header or query, if it names one.
fn stated_version(request: &Parts) -> Result<Option<Version>, Error> {
    let in_header =
        request.headers.get(header::VERSION).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let in_query = || {
        let mut pairs = url::form_urlencoded::parse(request.uri.query()?.as_bytes());
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(header::VERSION)).map(|(_, value)| value)
    };
    let Some(name) = in_header.or_else(in_query).filter(|name| !name.trim().is_empty()) else {
        return Ok(None);
    };
    Version::from_name(&name).map(Some).ok_or_else(unsupported_version)
}

/// For a request whose method or route exists only in 1.0. Naming no version means 0.3, but such a
/// request can mean nothing else, so it is served unless the operator asked for strictness.
fn require_current_version(service: &Service, request: &Parts) -> Result<Version, Error> {
    match stated_version(request)? {
        Some(Version::V1_0) => Ok(Version::V1_0),
        None if !service.strict_versions => Ok(Version::V1_0),
        _ => Err(unsupported_version()),
    }
}

fn unsupported_version() -> Error {
    let problem = "this agent speaks A2A 1.0, and 0.3 on JSON-RPC only; send `A2A-Version: 1.0`";
    Error::new(ErrorKind::VersionNotSupported, problem)
}

fn header_text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn respond(content_type: &'static str, body: String) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static(content_type))], body).into_response()
}

/// Gives a response the status and the headers that an error has in HTTP.
pub fn with_status(mut response: Response, error: &Error) -> Response {
    let kind = error.kind();
    *response.status_mut() =
        StatusCode::from_u16(kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let advice = match kind {
        ErrorKind::Unauthenticated => Some((WWW_AUTHENTICATE, "Bearer")),
        ErrorKind::PermissionDenied => {
            Some((WWW_AUTHENTICATE, "Bearer error=\"insufficient_scope\""))
        }
        ErrorKind::Unavailable => Some((RETRY_AFTER, "1")),
        _ => None,
    };
    response
        .headers_mut()
        .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
        .headers_mut()
        .extend(error.retry_after().map(|wait| (RETRY_AFTER, wait.as_secs().into())));
    response
}

/// Tells the caller which of the extensions that it asked for are active.
fn with_extensions(mut response: Response, context: &Context) -> Response {
    if !context.extensions.is_empty()
        && let Ok(list) = context.extensions.join(",").try_into()
    {
        let name = if context.version == Version::V0_3 {
            header::LEGACY_EXTENSIONS
        } else {
            header::EXTENSIONS
        };
        response.headers_mut().insert(name, list);
    }
    response
}
