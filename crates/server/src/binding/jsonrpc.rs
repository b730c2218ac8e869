//! The JSON-RPC binding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use countersign_protocol::{Call, Error, ErrorKind, Operation, Version, json, jsonrpc, v03};
use http::request::Parts;
use serde_json::Value;

use super::body::RequestBody;
use super::headers::{require_current_version, stated_version};
use super::response::{JSON, respond, with_extensions, with_status};
use super::sse;
use crate::service::{CallOutput, Service};

pub(super) async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let mut id = Value::Null;
    serve(&service, &parts, RequestBody::new(body), &mut id).await.unwrap_or_else(|error| {
        service.count_error(&error);
        let response = respond(JSON, jsonrpc::failure(&id, &error));
        match error.kind() {
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied | ErrorKind::RateLimited => {
                with_status(response, &error)
            }
            _ => response,
        }
    })
}

/// Serves one request. Sets `id` as soon as it is parsed, so that an error response can carry it.
async fn serve(
    service: &Service,
    parts: &Parts,
    body: RequestBody,
    id: &mut Value,
) -> Result<Response, Error> {
    let caller = service.admission.admit(parts).await?;
    let body = body.read_json(&parts.headers, &service.limits).await?;
    let request = jsonrpc::Request::parse(&body, service.limits.max_depth, id)?;
    let (version, call) = read_call(service, parts, &request)?;
    drop(body);

    service.count_request("jsonrpc", version);
    let context = service.context(caller, version, &parts.headers);
    let id = id.clone();
    let is_legacy = version == Version::V0_3;
    let response = match service.call(&context, call).await? {
        CallOutput::Reply(reply) if is_legacy => {
            respond(JSON, jsonrpc::success(&id, &v03::write_reply(*reply)))
        }
        CallOutput::Reply(reply) => respond(JSON, jsonrpc::success(&id, &reply)),
        CallOutput::Stream(events) => sse::respond(*events, move |event| match event {
            Ok(event) if is_legacy => {
                jsonrpc::success(&id, &v03::write_event(&event.body, event.is_last))
            }
            Ok(event) => jsonrpc::success(&id, &event.body),
            Err(error) => jsonrpc::failure(&id, error),
        }),
    };
    Ok(with_extensions(response, &context))
}

fn read_call(
    service: &Service,
    parts: &Parts,
    request: &jsonrpc::Request,
) -> Result<(Version, Call), Error> {
    let max_depth = service.limits.max_depth;
    if let Some(operation) = Operation::from_name(&request.method) {
        return Ok((
            require_current_version(service, parts)?,
            operation.parse_call(request.params, max_depth)?,
        ));
    }
    let problem = match (stated_version(parts)?, v03::operation(&request.method)) {
        (None | Some(Version::V0_3), Some(operation)) => {
            return Ok((
                Version::V0_3,
                v03::read_call(operation, json::parse(request.params, max_depth)?)?,
            ));
        }
        (_, Some(operation)) => {
            format!("that is a method of A2A 0.3; in 1.0 it is {}", operation.name())
        }
        (_, None) => "there is no such method".into(),
    };
    Err(Error::new(ErrorKind::MethodNotFound, problem))
}
