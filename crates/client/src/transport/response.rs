//! Reading an HTTP response as JSON documents: one body, or server-sent events.

use std::time::Duration;

use countersign_protocol::{Error, ErrorKind, Limits, Operation, Reply, json, media};
use countersign_trust::http::{EventMeter, read_body};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::Value;
use sse_stream::SseStream;

use crate::error::{Result, malformed, network};

/// A call's one reply, or its events, each with its event id if it has one.
pub(crate) type Replies = BoxStream<'static, Result<(Option<String>, Reply)>>;

pub(super) type Documents = BoxStream<'static, Result<(Option<String>, Value)>>;

pub(super) fn accept(operation: Operation) -> &'static str {
    if operation.streams() { "text/event-stream" } else { "application/json" }
}

/// The JSON documents in a response. An error status whose body has no A2A `error` object, such as
/// a proxy's, is returned as an error. Other errors are left for the transport to parse.
pub(super) async fn documents(response: reqwest::Response, limits: &Limits) -> Result<Documents> {
    let status = response.status();
    let content_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    if status.is_success() && media::essence(content_type).eq_ignore_ascii_case("text/event-stream")
    {
        return Ok(events(response, limits.max_bytes, limits.max_depth));
    }
    let retry_after = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    let body = read_body(response, limits.max_bytes).await.map_err(network)??;
    let document = if body.is_empty() { Ok(Value::Null) } else { parse(&body, limits.max_depth) };
    let has_protocol_error = document.as_ref().is_ok_and(|document| document["error"].is_object());
    // These statuses decide the error whatever the body says, because a server may send them before
    // it has read the request's JSON-RPC id.
    let refused = matches!(
        status,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS
    );
    if refused || !status.is_success() && !has_protocol_error {
        let error = status_error(
            status,
            document.as_ref().ok().and_then(|document| document["error"]["message"].as_str()),
        );
        return Err(match retry_after {
            Some(wait) => error.with_retry_after(wait).into(),
            None => error.into(),
        });
    }
    Ok(stream::iter([document.map(|document| (None, document))]).boxed())
}

fn status_error(status: StatusCode, message: Option<&str>) -> Error {
    let kind = match status.as_u16() {
        401 => ErrorKind::Unauthenticated,
        403 => ErrorKind::PermissionDenied,
        413 => ErrorKind::TooLarge,
        429 => ErrorKind::RateLimited,
        502..=504 => ErrorKind::Unavailable,
        500 => ErrorKind::Internal,
        _ => ErrorKind::InvalidAgentResponse,
    };
    Error::new(
        kind,
        message.map_or_else(|| format!("the agent answered HTTP {status}"), str::to_owned),
    )
}

fn parse(text: &[u8], max_depth: usize) -> Result<Value> {
    json::parse(text, max_depth).map_err(|error| match error.kind() {
        ErrorKind::TooLarge => error.into(),
        _ => malformed(format!("the agent's answer is {error}")),
    })
}

fn events(response: reqwest::Response, max_bytes: usize, max_depth: usize) -> Documents {
    let mut meter = EventMeter::default();
    let bytes = response.bytes_stream().map_err(network).and_then(move |chunk| {
        let fits = meter.largest_with(&chunk) <= max_bytes;
        std::future::ready(if fits {
            Ok(chunk)
        } else {
            Err(json::too_large("an event", max_bytes).into())
        })
    });
    let events = SseStream::from_bytes_stream(bytes).map_err(|error| match error {
        sse_stream::Error::Body(cause) => {
            cause.downcast().map_or_else(|other| malformed(other.to_string()), |ours| *ours)
        }
        other => malformed(format!("the agent's event stream is malformed: {other}")),
    });
    let documents = events.try_filter_map(move |event| async move {
        let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { return Ok(None) };
        let mut document = parse(data.as_bytes(), max_depth)?;
        // Some servers send the error object bare, and mark it only by the event's type.
        if event.event.as_deref() == Some("error") && document.get("error").is_none() {
            document = serde_json::json!({ "error": document });
        }
        Ok(Some((event.id, document)))
    });
    documents.boxed()
}
