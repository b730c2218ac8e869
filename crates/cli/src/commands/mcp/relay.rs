//! Passing MCP's messages between stdio and the gate, as they are.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::RpcError;
use countersign_backend::mcp::{events, wire};
use countersign_mcp::{greeting_without_gate, in_revision, new_session_id, tool_error};
use countersign_protocol::json;
use countersign_trust::http::{describe, read_body};
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use reqwest::Response;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdout};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::link::{Link, Trouble};
use crate::failure::{Failure, Result};
use crate::print;

/// More than the gate takes or sends.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How long the requests in flight get once the client has closed its end.
const LAST_ANSWERS: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

struct Relay {
    link: Link,
    is_exposed: bool,
    stdout: tokio::sync::Mutex<Stdout>,
    /// The relay names the session itself, so that it needs no gate to begin one. A stateless
    /// client has one too, by which the gate tells its cancels apart.
    session_id: Mutex<String>,
}

pub async fn run(link: Link, is_exposed: bool) -> Result {
    let stdout = tokio::io::stdout().into();
    let session_id = new_session_id(&Value::Null).into();
    let relay = Arc::new(Relay { link, is_exposed, stdout, session_id });
    let (mut stdin, mut requests) = (BufReader::new(tokio::io::stdin()), JoinSet::new());
    // The requests that a cancel ends here, by hanging up. `/mcp` must not go on to hand over a
    // result that the client will discard.
    let (mut abortable, mut changes) = (HashMap::<String, AbortHandle>::new(), JoinSet::new());
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stdin).take(MAX_MESSAGE_BYTES as u64);
        match limited.read_until(b'\n', &mut line).await.map_err(Failure::other)? {
            0 => break,
            MAX_MESSAGE_BYTES => {
                return Err(Failure::usage(json::too_large("a message", MAX_MESSAGE_BYTES)));
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => while requests.try_join_next().is_some() {},
        }
        let message = match serde_json::from_slice::<Value>(json::without_bom(&line)) {
            Ok(message) => message,
            Err(error) => {
                let error = RpcError::new(RpcError::PARSE, format!("not valid JSON: {error}"));
                relay.write(&wire::response(&Value::Null, &Err(error))).await;
                continue;
            }
        };
        let (id, relay) = (message["id"].to_string(), relay.clone());
        match message["method"].as_str().unwrap_or_default() {
            // What follows must be in its session, and be answered after it.
            "initialize" => {
                *relay.session_id.lock() = new_session_id(&message["params"]["capabilities"]);
                let missed = !relay.pass_on(line, message).await;
                changes.abort_all();
                if is_exposed {
                    changes.spawn(async move { relay.follow_changes(missed).await });
                }
            }
            "subscriptions/listen" => {
                abortable.insert(
                    id,
                    changes.spawn(async move { _ = relay.pass_on(line, message).await }),
                );
            }
            wire::CANCELLED
                if let Some(request) =
                    abortable.remove(&message["params"]["requestId"].to_string()) =>
            {
                request.abort();
            }
            _ => {
                let request = requests.spawn(async move { relay.pass_on(line, message).await });
                abortable.retain(|_, request| !request.is_finished());
                abortable.extend((!is_exposed).then_some((id, request)));
            }
        }
    }
    let _ = timeout(LAST_ANSWERS, async { while requests.join_next().await.is_some() {} }).await;
    Ok(())
}

impl Relay {
    fn session_header(&self) -> HeaderMap {
        let id = HeaderValue::from_str(&self.session_id.lock()).expect("a session's id is ASCII");
        HeaderMap::from_iter([(HeaderName::from_static(wire::SESSION_HEADER), id)])
    }

    async fn write(&self, message: &str) {
        let mut stdout = self.stdout.lock().await;
        // A client that has closed this end closes the other too, which ends the relay.
        let _ = stdout.write_all(format!("{message}\n").as_bytes()).await;
        let _ = stdout.flush().await;
    }

    /// Sends a message to the gate, and passes on all that comes back. False if the relay had to
    /// answer in the gate's place.
    async fn pass_on(&self, line: Vec<u8>, message: Value) -> bool {
        let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
        let mut headers = self.session_header();
        let version = params["_meta"][wire::VERSION].as_str();
        if let Some(version) = version.and_then(|version| HeaderValue::from_str(version).ok()) {
            headers.insert(wire::VERSION_HEADER, version);
            headers.extend(wire::routing_headers(method, params));
        }
        let passed = match self.link.send(Some(line), headers).await {
            Ok(response) => self.pass_back(response).await,
            Err(trouble) => Err(trouble),
        };
        let Err(trouble) = passed else { return true };
        let problem = match trouble {
            Trouble::NotTaken(why) => why,
            Trouble::Broke(how) if self.is_exposed => format!(
                "the gate did not answer, and the call may have run. The same call again rejoins a \
                 request that is still open; check first if a second run would do harm: {how}"
            ),
            Trouble::Broke(how) => format!(
                "the gate did not answer, so make the same call again now, which finds the request \
                 if it arrived: {how}"
            ),
        };
        let answer = match method {
            _ if method.is_empty() || message["id"].is_null() => return false,
            "initialize" | "server/discover" => {
                print::warn(&problem);
                Ok(greeting_without_gate(method, params, self.is_exposed))
            }
            "ping" => Ok(json!({})),
            "tools/call" => Ok(tool_error(problem)),
            _ => Err(RpcError::internal(problem)),
        };
        let answer = answer.map(|result| in_revision(method, version.is_some(), result));
        self.write(&wire::response(&message["id"], &answer)).await;
        false
    }

    async fn pass_back(&self, response: Response) -> Result<(), Trouble> {
        if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != wire::EVENT_STREAM) {
            let body = read_body(response, MAX_MESSAGE_BYTES)
                .await
                .map_err(|error| Trouble::Broke(describe(error)))?;
            let body = body.map_err(|error| Trouble::Broke(error.to_string()))?;
            if !body.is_empty() {
                self.write(&String::from_utf8_lossy(&body)).await;
            }
            return Ok(());
        }
        let mut events = pin!(events(response, MAX_MESSAGE_BYTES));
        while let Some(event) = events.next().await {
            let event = event.map_err(|_| Trouble::Broke("its stream broke off".into()))?;
            if let Some(message) = event.data {
                self.write(&message).await;
            }
        }
        Ok(())
    }

    /// Keeps the session's stream open. After any time without it, the client is told that the
    /// tools may have changed: it may have started before the gate did.
    async fn follow_changes(&self, mut has_missed: bool) {
        loop {
            if let Ok(stream) = self.link.send(None, self.session_header()).await {
                if has_missed {
                    self.write(&wire::notification("notifications/tools/list_changed", &json!({})))
                        .await;
                }
                let _ = self.pass_back(stream).await;
            }
            has_missed = true;
            sleep(RECONNECT_PAUSE).await;
        }
    }
}
