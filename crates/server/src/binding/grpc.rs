//! The gRPC binding. On the wire, a unary response is a stream of one, so every method is served
//! as a stream.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use bytes::Bytes;
use countersign_protocol::grpc::{self, BytesCodec, SERVICE_PATH};
use countersign_protocol::{Error, ErrorKind, Operation, Reply, header};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use tonic::Status;

use super::body::{RequestBody, check_values};
use super::headers::{header_text, require_current_version};
use super::response::with_extensions;
use crate::service::{CallOutput, Context, Service};

/// The bytes of gRPC's framing before each message.
const PREFIX_BYTES: usize = 5;

type Replies = tonic::Response<BoxStream<'static, Result<Bytes, Status>>>;

pub(super) async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    serve(&service, parts, RequestBody::new(body))
        .await
        .inspect_err(|error| service.count_error(error))
        .unwrap_or_else(|error| grpc::status(error).into_http())
}

async fn serve(service: &Service, parts: Parts, body: RequestBody) -> Result<Response, Error> {
    let caller = service.admission.admit(&parts).await?;
    let context =
        service.context(caller, require_current_version(service, &parts)?, &parts.headers);
    service.count_request("grpc", context.version);
    let operation = parts.uri.path().strip_prefix(SERVICE_PATH).and_then(Operation::from_name);
    let operation = operation
        .ok_or_else(|| Error::new(ErrorKind::MethodNotFound, "there is no such method"))?;
    if !header_text(&parts.headers, CONTENT_TYPE)
        .is_some_and(|media_type| media_type.starts_with("application/grpc"))
    {
        return Err(Error::new(
            ErrorKind::ContentTypeNotSupported,
            "the request's Content-Type must be application/grpc",
        ));
    }
    let body = body
        .read(
            service.limits.max_bytes.saturating_add(PREFIX_BYTES),
            announced_length,
            &service.limits,
        )
        .await?;
    let method = tower::service_fn(|request: tonic::Request<Bytes>| {
        call_service(service, &context, operation, request.into_inner())
            .inspect_err(|error| service.count_error(error))
            .map_err(grpc::status)
    });
    let mut framing =
        tonic::server::Grpc::new(BytesCodec).max_decoding_message_size(service.limits.max_bytes);
    let response =
        framing.server_streaming(method, Request::from_parts(parts, Body::from(body))).await;
    Ok(with_extensions(response.map(Body::new), &context))
}

async fn call_service(
    service: &Service,
    context: &Context,
    operation: Operation,
    message: Bytes,
) -> Result<Replies, Error> {
    check_values(&message, grpc::count_values, &service.limits)?;
    let call = grpc::decode_call(operation, message, service.limits.max_depth)?;
    let events = match service.call(context, call).await? {
        CallOutput::Reply(reply) => {
            return Ok(Replies::new(
                stream::iter([Ok(grpc::encode_reply(operation, *reply)?)]).boxed(),
            ));
        }
        CallOutput::Stream(events) => events,
    };
    let first_id = events.first.id;
    let messages = stream::iter([Ok(events.first)]).chain(events.rest).map(move |event| {
        event
            .and_then(|event| grpc::encode_reply(operation, Reply::Event(event.body)))
            .map_err(grpc::status)
    });
    let mut replies = Replies::new(messages.boxed());
    replies.metadata_mut().insert(header::FIRST_EVENT_ID, first_id.into());
    Ok(replies)
}

/// The length of a framed message according to its prefix, or 0 until the prefix has arrived.
fn announced_length(body: &[u8]) -> u64 {
    let Some(&[_compressed, length @ ..]) = body.first_chunk::<PREFIX_BYTES>() else { return 0 };
    u64::from(u32::from_be_bytes(length)) + PREFIX_BYTES as u64
}
