//! The HTTP+JSON binding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use countersign_protocol::rest::{self, Route};
use countersign_protocol::v03::rest as legacy;
use countersign_protocol::{A2A_JSON, Error, Version, json};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;

use super::body::RequestBody;
use super::headers::{header_text, require_current_version, stated_version};
use super::response::{JSON, respond, with_extensions, with_status};
use super::sse;
use crate::interfaces::REST_PATH;
use crate::service::{CallOutput, Service};

pub(super) async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let uses_a2a_json = [CONTENT_TYPE, ACCEPT]
        .into_iter()
        .filter_map(|name| header_text(&parts.headers, name))
        .any(|value| value.contains(A2A_JSON));
    let media_type = if uses_a2a_json { A2A_JSON } else { JSON };
    let served = serve(&service, &parts, RequestBody::new(body), media_type)
        .await
        .inspect_err(|error| service.count_error(error));
    served.unwrap_or_else(|error| with_status(respond(media_type, rest::failure(&error)), &error))
}

async fn serve(
    service: &Service,
    parts: &Parts,
    body: RequestBody,
    media_type: &'static str,
) -> Result<Response, Error> {
    let caller = service.admission.admit(parts).await?;
    let path = parts.uri.path().get(service.path().len() + REST_PATH.len()..).unwrap_or_default();
    let legacy_path = legacy_path(service, parts, path)?;
    let is_legacy = legacy_path.is_some();
    let version = if is_legacy { Version::V0_3 } else { require_current_version(service, parts)? };
    let context = service.context(caller, version, &parts.headers);
    service.count_request("rest", version);
    let route = match legacy_path {
        Some(path) => legacy::find_route(parts.method.as_str(), path),
        None => Route::find(parts.method.as_str(), path),
    }?;
    let body = body.read_json(&parts.headers, &service.limits).await?;
    let read_call = if is_legacy { legacy::read_call } else { Route::call };
    let call =
        read_call(route, parts.uri.query().unwrap_or_default(), &body, service.limits.max_depth)?;
    drop(body);
    let response = match service.call(&context, call).await? {
        CallOutput::Reply(reply) if is_legacy => {
            respond(media_type, legacy::write_reply(*reply).to_string())
        }
        CallOutput::Reply(reply) => respond(media_type, json::to_string(&reply)),
        CallOutput::Stream(events) => sse::respond(*events, move |event| match event {
            Ok(event) if is_legacy => legacy::write_event(&event.body, event.is_last).to_string(),
            Ok(event) => json::to_string(&event.body),
            Err(error) => rest::failure(error),
        }),
    };
    Ok(with_extensions(response, &context))
}

/// The rest of the path, if the request is for one of 0.3's routes.
fn legacy_path<'a>(
    service: &Service,
    parts: &Parts,
    path: &'a str,
) -> Result<Option<&'a str>, Error> {
    let may_be_legacy =
        service.interfaces.has_legacy_rest && stated_version(parts)? != Some(Version::V1_0);
    Ok(path.strip_prefix(legacy::PREFIX).filter(|_| may_be_legacy))
}
