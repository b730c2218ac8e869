//! The JSON-RPC transport.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use countersign_protocol::{Call, jsonrpc};
use futures_util::StreamExt;
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};

use super::{Endpoint, Replies, response};
use crate::Result;
use crate::builder::Options;
use crate::error::network;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(super) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let (id, operation) = (NEXT_ID.fetch_add(1, Relaxed), call.operation());
    let accept = if operation.streams() { "text/event-stream" } else { "application/json" };
    let request = endpoint
        .http
        .post(endpoint.url.clone())
        .headers(headers)
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, accept);
    let answer =
        request.body(jsonrpc::request(id, operation.name(), call)).send().await.map_err(network)?;
    let replies = response::documents(answer, &options.limits).await?.map(move |document| {
        let (event_id, document) = document?;
        Ok((event_id, operation.reply_from_value(&jsonrpc::read_response(document, id)?)?))
    });
    Ok(replies.boxed())
}
