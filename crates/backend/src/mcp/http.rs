//! Streamable HTTP, with every answer to a tool call screened before it is parsed.
//!
//! rmcp's own client parses a body as it reads it, so tool calls are posted here. Every other
//! request is left to that client.

use std::collections::HashMap;
use std::future::ready;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
};
use sse_stream_of_rmcp::{Error as SseError, Sse, SseStream};

use super::screen::{MAX_MESSAGE_BYTES, oversized, screen};

const SESSION_ID: &str = "mcp-session-id";

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type HttpError = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub(super) struct ScreeningClient(pub reqwest::Client);

impl StreamableHttpClient for ScreeningClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Posted, HttpError> {
        let id = match &message {
            ClientJsonRpcMessage::Request(call)
                if matches!(call.request, ClientRequest::CallToolRequest(_)) =>
            {
                call.id.clone()
            }
            _ => return self.0.post_message(uri, message, session, token, headers).await,
        };
        let mut request = self.0.post(&*uri).headers(headers.into_iter().collect());
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(session) = &session {
            request = request.header(SESSION_ID, &**session);
        }
        let request = request.header(ACCEPT, "text/event-stream, application/json");
        let response = request.json(&message).send().await?;
        if response.status() == StatusCode::NOT_FOUND && session.is_some() {
            return Err(HttpError::SessionExpired);
        }
        read_answer(response, id).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let events = self.0.get_stream(uri, session, last_event_id, token, headers).await?;
        Ok(events.map_ok(screen_event).boxed())
    }
}

fn screen_event(event: Sse) -> Sse {
    Sse { data: event.data.and_then(screen), ..event }
}

async fn read_answer(response: reqwest::Response, id: RequestId) -> Result<Posted, HttpError> {
    let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (status, session) = (response.status(), header(SESSION_ID));
    let media_type = header(CONTENT_TYPE.as_str()).unwrap_or_default();
    let media_type = countersign_protocol::media::essence(&media_type).to_ascii_lowercase();
    let unexpected = || HttpError::UnexpectedServerResponse(format!("HTTP {status}").into());
    match (status.as_u16(), &*media_type) {
        (202 | 204, _) => Ok(Posted::Accepted),
        (200..300, "text/event-stream") => Ok(Posted::Sse(events(response, id), session)),
        // These statuses come from a proxy or the server's own access control, so the body is not
        // the tool's error.
        (401 | 403 | 429, _) => Err(unexpected()),
        (_, "application/json") => {
            let message = match body(response).await? {
                Some(body) => screen(body).ok_or_else(unexpected)?,
                None if status.is_success() => oversized(&id).to_string(),
                None => return Err(unexpected()),
            };
            match serde_json::from_str(&message).map_err(|_| unexpected())? {
                error @ ServerJsonRpcMessage::Error(_) => Ok(Posted::Json(error, session)),
                answer if status.is_success() => Ok(Posted::Json(answer, session)),
                _ => Err(unexpected()),
            }
        }
        _ => Err(unexpected()),
    }
}

/// Reads a response's body. `None` if it is longer than [`MAX_MESSAGE_BYTES`].
async fn body(mut response: reqwest::Response) -> Result<Option<String>, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(String::from_utf8(body).map_err(io::Error::other)?))
}

/// A response's events, screened. An event past the size limit is assumed to be the answer: the
/// stream ends with the "too large" error in its place.
fn events(response: reqwest::Response, id: RequestId) -> Events {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let (counting, resetting) = (unparsed.clone(), unparsed.clone());
    let bytes = response.bytes_stream().try_take_while(move |chunk| {
        ready(Ok(counting.fetch_add(chunk.len(), Relaxed) + chunk.len() <= MAX_MESSAGE_BYTES))
    });
    let events = SseStream::from_bytes_stream(bytes).map_ok(move |event| {
        resetting.store(0, Relaxed);
        screen_event(event)
    });
    let cut_short = futures_util::stream::once(async move {
        let is_too_large = unparsed.load(Relaxed) > MAX_MESSAGE_BYTES;
        is_too_large.then(|| Ok(Sse::default().data(oversized(&id).to_string())))
    });
    events.chain(cut_short.filter_map(ready)).boxed()
}
