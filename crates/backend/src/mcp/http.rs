//! Streamable HTTP: posting a message, and reading whatever comes back.

use std::pin::pin;
use std::time::Duration;

use countersign_protocol::media;
use countersign_trust::http::{EventMeter, describe, read_body};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, Response};
use serde::de::IgnoredAny;
use sse_stream::{Sse, SseStream};
use url::Url;

use super::incoming::{Incoming, MAX_MESSAGE_BYTES, RpcAnswer};
use super::wire::{self, EVENT_STREAM, SESSION_HEADER};
use crate::RpcError;
use crate::http::redirect;

/// The pause before a stream is resumed, unless the server names another.
const RESUME_PAUSE: Duration = Duration::from_millis(500);

/// The errors with which a stateless server refuses a request before any tool sees it. A new
/// connection finds its present revision and schemas.
const BEFORE_DISPATCH: [i64; 2] = [RpcError::HEADER_MISMATCH, RpcError::UNSUPPORTED_VERSION];

/// Why a request has no answer. Each text is a cause for the operator, and may hold a secret.
#[derive(Debug)]
pub(super) enum Lost {
    NotSent(String),
    /// It was turned away with this status.
    Refused(StatusCode),
    /// It was redirected, to the same path with a slash or elsewhere.
    Redirected {
        adds_slash: bool,
    },
    /// It may have arrived.
    Broke(String),
    TimedOut,
}

impl Lost {
    pub fn describe(self, time_limit: Duration) -> String {
        match self {
            Self::NotSent(cause) | Self::Broke(cause) => cause,
            Self::Refused(status) => format!("it answered HTTP {status}"),
            Self::Redirected { .. } => "it redirects, and the gate follows no redirect".into(),
            Self::TimedOut => format!("it did not answer within {time_limit:?}"),
        }
    }
}

pub(super) struct HttpLink {
    client: Client,
    url: Url,
    /// The headers of every request: the token, and once they are known, the session and revision.
    headers: Mutex<HeaderMap>,
}

/// Takes each message as it arrives.
pub(super) type Receiver<'a> = &'a (dyn Fn(Incoming) + Sync);

/// Where a stream of events can be resumed.
#[derive(Default)]
pub(super) struct Cursor {
    last_id: Option<String>,
    pause: Option<Duration>,
}

impl HttpLink {
    pub fn new(client: Client, url: Url, headers: HeaderMap) -> Self {
        Self { client, url, headers: headers.into() }
    }

    pub fn set_version(&self, version: &str) {
        if let Ok(version) = HeaderValue::from_str(version) {
            self.headers.lock().insert(wire::VERSION_HEADER, version);
        }
    }

    /// Forgets what a failed probe has left behind.
    pub fn reset(&self) {
        let mut headers = self.headers.lock();
        headers.remove(wire::VERSION_HEADER);
        headers.remove(SESSION_HEADER);
    }

    fn has_session(&self) -> bool {
        self.headers.lock().contains_key(SESSION_HEADER)
    }

    fn request(&self, method: Method) -> RequestBuilder {
        self.client.request(method, self.url.clone()).headers(self.headers.lock().clone())
    }

    fn post(&self, message: String) -> RequestBuilder {
        let request = self.request(Method::POST).header(ACCEPT, wire::ACCEPT_BOTH);
        request.header(CONTENT_TYPE, "application/json").body(message)
    }

    pub async fn tell(&self, message: String, time_limit: Duration) {
        let _ = self.post(message).timeout(time_limit).send().await;
    }

    /// The request that ends the session, if there is one.
    pub fn farewell(&self) -> Option<RequestBuilder> {
        let request = self.request(Method::DELETE).timeout(Duration::from_secs(2));
        self.headers.lock().remove(SESSION_HEADER).map(|_| request)
    }

    /// Posts the request `id`, and passes on all that comes back. It returns when nothing more can
    /// come, with what to make of that if the answer was not among it.
    pub async fn exchange(
        &self,
        id: u64,
        message: String,
        headers: HeaderMap,
        receive: Receiver<'_>,
    ) -> Lost {
        let had_session = self.has_session();
        let response = match self.post(message).headers(headers).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => return Lost::NotSent(describe(error)),
            Err(error) => return Lost::Broke(describe(error)),
        };
        if !response.status().is_success() {
            return self.read_failure(id, response, had_session, receive).await;
        }
        if let Some(session) = response.headers().get(SESSION_HEADER).filter(|_| !had_session) {
            self.headers.lock().insert(SESSION_HEADER, session.clone());
        }
        match &*media_type(&response) {
            EVENT_STREAM => self.read_and_resume(id, response, receive).await,
            "application/json" if response.status() == StatusCode::OK => {
                let body = match read_body(response, MAX_MESSAGE_BYTES).await {
                    Ok(body) => body.ok(),
                    Err(error) => return Lost::Broke(describe(error)),
                };
                // A body that is empty, or is other JSON, may come from a proxy and not the tool.
                let is_foreign = |body: &[u8]| {
                    body.trim_ascii().is_empty()
                        || serde_json::from_slice::<IgnoredAny>(body).is_ok()
                };
                let answer = match body.as_deref().map(|body| (Incoming::read(body), body)) {
                    Some((Some(Incoming::RpcAnswer { answer, .. }), _)) => Some(answer),
                    Some((_, body)) if is_foreign(body) => None,
                    _ => Some(RpcAnswer::Unreadable),
                };
                answer
                    .into_iter()
                    .for_each(|answer| receive(Incoming::RpcAnswer { id: Some(id), answer }));
                Lost::Broke("its response holds no answer".into())
            }
            _ => Lost::Broke(format!("HTTP {}, with no JSON and no events", response.status())),
        }
    }

    async fn read_failure(
        &self,
        id: u64,
        response: Response,
        had_session: bool,
        receive: Receiver<'_>,
    ) -> Lost {
        let status = response.status();
        match status.as_u16() {
            301 | 302 | 307 | 308 => {
                let location = redirect::location(&response);
                let adds_slash = location.is_some_and(|to| redirect::adds_slash(&self.url, &to));
                // A 302 can follow an action, as the answer to a form does.
                if adds_slash || status != StatusCode::FOUND {
                    return Lost::Redirected { adds_slash };
                }
            }
            // These come from a proxy or from access control, so the body is not the tool's error.
            401 | 403 | 429 => return Lost::Refused(status),
            _ => {}
        }
        let body = read_body(response, MAX_MESSAGE_BYTES).await.ok().and_then(Result::ok);
        let (is_ours, error) = match body.and_then(|body| Incoming::read(&body)) {
            Some(Incoming::RpcAnswer { id: named, answer: RpcAnswer::Error(error) }) => {
                (named == Some(id), Some(error))
            }
            _ => (false, None),
        };
        match (status.as_u16(), error) {
            (400, Some(error)) if BEFORE_DISPATCH.contains(&error.code) => {
                Lost::NotSent(error.message)
            }
            (400 | 404, Some(error)) if had_session && is_about_session(&error, is_ours) => {
                Lost::NotSent(error.message)
            }
            // Some servers give a tool's own error a status to match, so the tool may have run.
            (_, Some(error)) if is_ours => {
                receive(Incoming::RpcAnswer { id: Some(id), answer: RpcAnswer::Error(error) });
                Lost::Broke(format!("HTTP {status}"))
            }
            (404, _) if had_session => Lost::NotSent("it no longer knows the session".into()),
            (404 | 405 | 413, _) => Lost::Refused(status),
            _ => Lost::Broke(format!("HTTP {status}")),
        }
    }

    /// Reads a request's stream. A server may close it, and send the rest on another.
    async fn read_and_resume(&self, id: u64, mut stream: Response, receive: Receiver<'_>) -> Lost {
        let mut cursor = Cursor::default();
        loop {
            if !read_events(stream, &mut cursor, receive).await {
                receive(Incoming::RpcAnswer { id: Some(id), answer: RpcAnswer::Unreadable });
            }
            if cursor.last_id.is_none() {
                return Lost::Broke("its stream ended".into());
            }
            tokio::time::sleep(cursor.pause.unwrap_or(RESUME_PAUSE)).await;
            stream = match self.open_stream(&cursor).await {
                Ok(stream) => stream,
                Err(status) => return Lost::Broke(format!("cannot resume its stream: {status:?}")),
            };
        }
    }

    /// Opens the server's own stream, or resumes one. The error is the status, if there was one.
    pub async fn open_stream(&self, cursor: &Cursor) -> Result<Response, Option<StatusCode>> {
        let mut request = self.request(Method::GET).header(ACCEPT, EVENT_STREAM);
        if let Some(last_id) = &cursor.last_id {
            request = request.header("last-event-id", last_id);
        }
        let response = request.send().await.map_err(|_| None)?;
        let is_stream = response.status().is_success() && media_type(&response) == EVENT_STREAM;
        if is_stream { Ok(response) } else { Err(Some(response.status())) }
    }

    /// Whether the URL is of the HTTP+SSE transport of 2024, whose stream first names an endpoint.
    pub async fn is_old_transport(&self) -> bool {
        let Ok(stream) = self.open_stream(&Cursor::default()).await else { return false };
        let first = pin!(events(stream, MAX_MESSAGE_BYTES)).next().await;
        first.and_then(Result::ok).is_some_and(|event| event.event.as_deref() == Some("endpoint"))
    }
}

/// Whether an error says that the server does not know the session. One that names our request
/// could be a tool's, about some session of its own, so that counts only in the words of the
/// JavaScript SDK and its examples.
fn is_about_session(error: &RpcError, names_our_request: bool) -> bool {
    const KNOWN: [&str; 2] =
        ["Bad Request: No valid session ID provided", "Bad Request: Server not initialized"];
    KNOWN.contains(&&*error.message)
        || !names_our_request && error.message.to_lowercase().contains("session")
}

fn media_type(response: &Response) -> String {
    let header = response.headers().get(CONTENT_TYPE).and_then(|header| header.to_str().ok());
    media::essence(header.unwrap_or_default()).to_ascii_lowercase()
}

/// Passes on a stream's messages until it ends. False if it ended at an event that cannot be read.
pub(super) async fn read_events(
    stream: Response,
    cursor: &mut Cursor,
    receive: Receiver<'_>,
) -> bool {
    let mut events = pin!(events(stream, MAX_MESSAGE_BYTES));
    while let Some(event) = events.next().await {
        let Ok(Sse { data, id, retry, .. }) = event else {
            return event.is_err_and(|cut| cut == Cut::Broke);
        };
        cursor.last_id = id.or(cursor.last_id.take());
        cursor.pause = retry.map(Duration::from_millis).or(cursor.pause);
        data.and_then(|data| Incoming::read(data.as_bytes())).into_iter().for_each(receive);
    }
    true
}

/// Why a stream of events stops before its end.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Cut {
    #[error("the connection broke")]
    Broke,
    #[error("an event is malformed, or too long")]
    Unreadable,
}

/// A response's server-sent events, each of at most `max_bytes`. An error is the last item.
pub fn events(response: Response, max_bytes: usize) -> impl Stream<Item = Result<Sse, Cut>> {
    let mut meter = EventMeter::default();
    let bytes = response.bytes_stream().map(move |chunk| match chunk {
        Ok(chunk) if meter.largest_with(&chunk) <= max_bytes => Ok(chunk),
        Ok(_) => Err(Cut::Unreadable),
        Err(_) => Err(Cut::Broke),
    });
    SseStream::from_bytes_stream(bytes).map_err(|error| match error {
        sse_stream::Error::Body(cause) => cause.downcast().map_or(Cut::Broke, |cut| *cut),
        _ => Cut::Unreadable,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_event_is_held_to_the_limit_and_a_stream_is_not() {
        let (short, long) = ("data: a\n\n: idle\n\n", "data: more than sixteen bytes\n\n");
        for (body, expected) in
            [(short.repeat(3), vec![Ok(()); 3]), (long.into(), vec![Err(Cut::Unreadable)])]
        {
            let read = events(http::Response::new(body).into(), 16).map_ok(drop);
            assert_eq!(read.collect::<Vec<_>>().await, expected);
        }
    }
}
