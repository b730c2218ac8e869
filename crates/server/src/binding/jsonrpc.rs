//! The JSON-RPC binding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use countersign_protocol::{Call, Error, ErrorKind, Operation, Version, jsonrpc};
use http::request::Parts;
use serde_json::Value;

use super::body::Incoming;
use super::{JSON, respond, sse, stated_version, with_extensions, with_status};
use crate::service::{Answer, Service};

pub(super) async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let mut id = Value::Null;
    serve(&service, &head, Incoming::new(body), &mut id).await.unwrap_or_else(|error| {
        let response = respond(JSON, jsonrpc::failure(&id, &error));
        match error.kind() {
            kind @ (ErrorKind::Unauthenticated | ErrorKind::PermissionDenied) => {
                with_status(response, kind)
            }
            _ => response,
        }
    })
}

/// Sets `id` as soon as it is known, so that an error can be answered under it.
async fn serve(
    service: &Service,
    head: &Parts,
    body: Incoming,
    id: &mut Value,
) -> Result<Response, Error> {
    let caller = service.authenticate(&head.headers)?;
    let body = body.read_json(&head.headers, &service.limits).await?;
    let request = jsonrpc::Request::parse(&body, service.limits.max_depth, id)?;
    let (version, call) = read_call(service, stated_version(head)?, &request)?;
    drop(body);

    let context = service.context(caller, version, &head.headers);
    let id = id.clone();
    let response = match service.call(&context, call).await? {
        Answer::One(reply) => respond(JSON, jsonrpc::success(&id, &reply)),
        Answer::Stream(events) => sse::respond(*events, move |event| match event {
            Ok(event) => jsonrpc::success(&id, &event.body),
            Err(error) => jsonrpc::failure(&id, error),
        }),
    };
    Ok(with_extensions(response, &context))
}

fn read_call(
    service: &Service,
    _stated: Option<Version>,
    request: &jsonrpc::Request,
) -> Result<(Version, Call), Error> {
    let operation = Operation::from_name(&request.method)
        .ok_or_else(|| Error::new(ErrorKind::MethodNotFound, "there is no such method"))?;
    Ok((Version::V1_0, operation.parse_call(request.params, service.limits.max_depth)?))
}
