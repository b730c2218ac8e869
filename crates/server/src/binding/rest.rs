//! The HTTP+JSON binding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use countersign_protocol::rest::{self, Route};
use countersign_protocol::{A2A_JSON, Error, json};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;

use super::body::RequestBody;
use super::headers::{header_text, require_current_version};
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
    let context = service.context(caller, require_current_version(service, parts)?, &parts.headers);
    service.count_request("rest", context.version);
    let path = parts.uri.path().strip_prefix(REST_PATH).unwrap_or_default();
    let route = Route::find(parts.method.as_str(), path)?;
    let body = body.read_json(&parts.headers, &service.limits).await?;
    let call =
        route.call(parts.uri.query().unwrap_or_default(), &body, service.limits.max_depth)?;
    drop(body);
    let response = match service.call(&context, call).await? {
        CallOutput::Reply(reply) => respond(media_type, json::to_string(&reply)),
        CallOutput::Stream(events) => sse::respond(*events, |event| {
            event.map_or_else(rest::failure, |event| json::to_string(&event.body))
        }),
    };
    Ok(with_extensions(response, &context))
}
