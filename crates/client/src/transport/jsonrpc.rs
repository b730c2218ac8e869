//! The JSON-RPC transport, for 1.0 and 0.3.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use countersign_protocol::{Call, Error, ErrorKind, Operation, Version, header, jsonrpc, v03};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};

use super::endpoint::{Endpoint, with_version};
use super::response::{Replies, accept, documents};
use crate::error::{Result, network};
use crate::options::Options;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(super) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let version = endpoint.version();
    let result = call_as(version, endpoint, call, headers, options).await;
    // Every 1.0 agent has these methods. If one is not found, the card is wrong about the version.
    let is_basic = matches!(
        call.operation(),
        Operation::Send | Operation::SendStreaming | Operation::GetTask | Operation::Cancel
    );
    match result {
        Err(error)
            if error.kind() == Some(ErrorKind::MethodNotFound)
                && version == Version::V1_0
                && is_basic =>
        {
            if !options.trust.version_fallback {
                let problem = format!(
                    "the card lists this endpoint as A2A 1.0, but it does not know {}, \
                     so it most likely speaks only 0.3; \
                     have its card corrected, or allow version fallback",
                    call.operation().name()
                );
                return Err(Error::new(ErrorKind::MethodNotFound, problem).into());
            }
            let replies = call_as(Version::V0_3, endpoint, call, headers, options).await?;
            endpoint.fell_back.store(true, Relaxed);
            Ok(replies)
        }
        result => result,
    }
}

/// Makes a call in the given version. An error in the first reply is returned from here, not in the
/// stream, so that the caller can fall back to another version.
async fn call_as(
    version: Version,
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let id = NEXT_ID.fetch_add(1, Relaxed);
    let operation = call.operation();
    let is_legacy = version == Version::V0_3;
    let mut headers = with_version(headers, version);
    let body = if is_legacy {
        let method = v03::method(operation).ok_or_else(|| {
            Error::new(
                ErrorKind::UnsupportedOperation,
                format!("A2A 0.3 has no {}", operation.name()),
            )
        })?;
        if let Some(extensions) = headers.remove(header::EXTENSIONS) {
            headers.insert(header::LEGACY_EXTENSIONS, extensions);
        }
        jsonrpc::request(id, method, &v03::write_call(call))
    } else {
        jsonrpc::request(id, operation.name(), call)
    };
    let request = endpoint
        .http
        .post(endpoint.url.clone())
        .headers(headers)
        .header(CONTENT_TYPE, "application/json");
    let response =
        request.header(ACCEPT, accept(operation)).body(body).send().await.map_err(network)?;
    let mut replies = documents(response, &options.limits).await?.map(move |document| {
        let (event_id, document) = document?;
        let result = jsonrpc::read_response(document, id)?;
        let reply = if is_legacy {
            v03::read_reply(operation, result)
        } else {
            operation.reply_from_value(&result)
        };
        Ok((event_id, reply?))
    });
    let first = replies.next().await.transpose()?;
    Ok(stream::iter(first.map(Ok)).chain(replies).boxed())
}
