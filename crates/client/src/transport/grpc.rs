//! The gRPC transport. It runs on the same guarded HTTP client as the others.

use std::error::Error as _;

use countersign_protocol::grpc::{self, BytesCodec, SERVICE_PATH};
use countersign_protocol::{Call, Version, header};
use countersign_trust::http::root_cause;
use futures_util::StreamExt;
use http::HeaderMap;
use http_body_util::BodyExt;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::endpoint::{Endpoint, with_version};
use super::response::Replies;
use crate::error::{ClientError, Result, network};
use crate::options::Options;

pub(super) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let http = endpoint
        .http2
        .get_or_try_init(async || options.http()?.http2_prior_knowledge().build().map_err(network))
        .await?;
    let channel = tower::service_fn(|request: http::Request<tonic::body::Body>| {
        let http = http.clone();
        async move {
            let request = reqwest::Request::try_from(
                request.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())),
            )
            .map_err(network)?;
            http.execute(request).await.map(http::Response::<reqwest::Body>::from).map_err(network)
        }
    });
    let unusable = |error: http::uri::InvalidUri| {
        ClientError::UnusableCard(format!("its gRPC address cannot be used: {error}"))
    };
    let origin = endpoint.url.origin().ascii_serialization().parse().map_err(unusable)?;
    let mut client = tonic::client::Grpc::with_origin(channel, origin)
        .max_decoding_message_size(options.limits.max_bytes);

    let operation = call.operation();
    let max_depth = options.limits.max_depth;
    let metadata = MetadataMap::from_headers(with_version(headers, Version::V1_0));
    let request =
        tonic::Request::from_parts(metadata, Default::default(), grpc::encode_call(call)?);
    let path = format!("{SERVICE_PATH}{}", operation.name()).parse().map_err(unusable)?;
    // On the wire, a unary response is a stream of one.
    let response = client.server_streaming(request, path, BytesCodec).await.map_err(failure)?;
    let first_id = response
        .metadata()
        .get(header::FIRST_EVENT_ID)
        .and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    let replies = response.into_inner().enumerate().map(move |(index, message)| {
        let event_id = first_id.map(|first| first.saturating_add(index).to_string());
        Ok((event_id, grpc::decode_reply(operation, message.map_err(failure)?, max_depth)?))
    });
    Ok(replies.boxed())
}

/// Converts a gRPC status to an error. A status that has a source did not come from the agent: it
/// was made locally, when the connection failed.
fn failure(status: Status) -> ClientError {
    match status.source().map(|source| (source, source.downcast_ref())) {
        Some((_, Some(ClientError::Unreachable(cause)))) => ClientError::Unreachable(cause.clone()),
        Some((_, Some(ClientError::Interrupted(cause)))) => ClientError::Interrupted(cause.clone()),
        Some((source, _)) => ClientError::Interrupted(root_cause(source)),
        None if matches!(status.code(), Code::Unknown | Code::Cancelled)
            && status.details().is_empty() =>
        {
            ClientError::Interrupted(status.message().into())
        }
        None => grpc::read_status(&status).into(),
    }
}
