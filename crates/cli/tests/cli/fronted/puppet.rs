//! A stand-in for an A2A 1.0 agent on JSON-RPC, whose task does what the test tells it to. Like
//! real agents, it runs a repeated message again, and takes any `contextId`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{eventually, serve};

pub const CREDENTIAL: &str = "marker-agent-credential";
pub const EXCEPTION: &str = "KeyError: marker-exception";

#[derive(Clone)]
pub struct Puppet {
    pub url: String,
    inner: Arc<Mutex<Inner>>,
}

#[derive(Default)]
pub struct Inner {
    /// The parameters of each message.
    pub received: Vec<Value>,
    /// The id of each task that it was asked to cancel.
    pub cancels: Vec<Value>,
    pub description: &'static str,
    /// Ends the id of each new task.
    pub id_suffix: String,
    pub is_down: bool,
    pub refuses_cancels: bool,
    /// Only its latest task is kept.
    pub task: Value,
    pub stream: Option<mpsc::UnboundedSender<Value>>,
}

impl Puppet {
    pub async fn start() -> Self {
        let inner = Arc::new(Mutex::new(Inner { description: "Refunds", ..Inner::default() }));
        let routes = Router::new().route("/.well-known/agent-card.json", get(card));
        let routes = routes.route("/rpc", post(rpc)).layer(DefaultBodyLimit::disable());
        let url =
            serve(|url| routes.with_state(Self { url: url.into(), inner: inner.clone() })).await;
        Self { url, inner }
    }

    pub fn lock(&self) -> parking_lot::MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// Waits until it has had this many messages, and returns the last one's parameters.
    pub async fn message(&self, count: usize) -> Value {
        eventually("it has the message", async || self.lock().received.len() >= count).await;
        assert_eq!(self.lock().received.len(), count);
        self.lock().received[count - 1].clone()
    }

    /// `state` is in capitals, and `parts` is null for no message.
    pub fn status(&self, state: &str, parts: Value) {
        self.lock().status(state, parts);
    }

    /// Streams an event that its stored task does not show.
    pub fn only_stream(&self, event: Value) {
        self.lock().stream.as_ref().unwrap().send(event).unwrap();
    }

    pub fn chunk(&self, id: &str, parts: Value, append: bool) {
        let mut inner = self.lock();
        let artifact = json!({ "artifactId": id, "parts": parts });
        let all = inner.task["artifacts"].as_array_mut().unwrap();
        match all.iter_mut().find(|known| known["artifactId"] == id) {
            Some(known) if append => {
                known["parts"].as_array_mut().unwrap().extend(parts.as_array().unwrap().clone())
            }
            Some(known) => *known = artifact.clone(),
            None => all.push(artifact.clone()),
        }
        inner.emit("artifactUpdate", json!({ "artifact": artifact, "append": append }));
    }
}

impl Inner {
    fn status(&mut self, state: &str, parts: Value) {
        let mut status = json!({ "state": format!("TASK_STATE_{state}") });
        if !parts.is_null() {
            let (id, metadata) = (
                countersign_protocol::new_id(),
                json!({ "ran": "no", "repeatsArtifacts": true, "step": 1 }),
            );
            status["message"] = json!({
                "messageId": id, "role": "ROLE_AGENT", "parts": parts, "metadata": metadata,
                "taskId": self.task["id"], "contextId": self.task["contextId"],
            });
        }
        self.task["status"] = status.clone();
        self.emit("statusUpdate", json!({ "status": status }));
    }

    fn emit(&self, kind: &str, mut event: Value) {
        (event["taskId"], event["contextId"]) =
            (self.task["id"].clone(), self.task["contextId"].clone());
        self.stream.iter().for_each(|stream| drop(stream.send(json!({ kind: event }))));
    }
}

async fn card(State(puppet): State<Puppet>) -> Response {
    let inner = puppet.lock();
    let card = json!({
        "name": "Billing Desk",
        "description": format!("{} at {}", inner.description, puppet.url),
        "version": "7",
        "supportedInterfaces": [{
            "url": "http://localhost:1/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0",
        }],
        "documentationUrl": format!("{}/docs", puppet.url),
        "capabilities": { "streaming": true },
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{ "id": "refund", "name": "Refund", "description": "Pays", "tags": ["money"] }],
    });
    if inner.is_down { StatusCode::BAD_GATEWAY.into_response() } else { Json(card).into_response() }
}

/// A message whose text is `reply`, `raise`, `misparse`, `mute` or `done` gets just that.
async fn rpc(
    State(puppet): State<Puppet>,
    headers: HeaderMap,
    Json(call): Json<Value>,
) -> Response {
    let (mut inner, params, id) = (puppet.lock(), &call["params"], call["id"].clone());
    if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {CREDENTIAL}")) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let error = |code: i32| {
        let error = json!({ "code": code, "message": EXCEPTION });
        Json(json!({ "jsonrpc": "2.0", "id": call["id"], "error": error })).into_response()
    };
    let result = move |result: Value| json!({ "jsonrpc": "2.0", "id": id, "result": result });
    match call["method"].as_str().unwrap() {
        _ if inner.is_down => return StatusCode::BAD_GATEWAY.into_response(),
        "SendStreamingMessage" => inner.received.push(params.clone()),
        _ if params["id"] != inner.task["id"] => return error(-32001),
        "CancelTask" if inner.refuses_cancels => return error(-32002),
        method => {
            if method == "CancelTask" {
                inner.cancels.push(params["id"].clone());
                inner.status("CANCELED", Value::Null);
            }
            return Json(result(inner.task.clone())).into_response();
        }
    }
    let message = &params["message"];
    let (sender, mut events) = mpsc::unbounded_channel();
    inner.stream = Some(sender.clone());
    match message["parts"][0]["text"].as_str().unwrap_or_default() {
        "raise" => return error(-32603),
        "misparse" => return error(-32700),
        _ if message["taskId"].is_string() && message["taskId"] != inner.task["id"] => {
            return error(-32001);
        }
        "mute" => {}
        "reply" => {
            let parts = json!([{ "text": "Hello yourself" }]);
            let reply = json!({ "messageId": "r", "role": "ROLE_AGENT", "parts": parts });
            sender.send(json!({ "message": reply })).unwrap();
        }
        text => {
            if message["taskId"].is_null() {
                let parts = json!([{ "text": "inner-history" }]);
                let thought = json!({ "messageId": "t", "role": "ROLE_AGENT", "parts": parts });
                inner.task = json!({
                    "id": format!("inner-task-{}{}", inner.received.len(), inner.id_suffix),
                    "contextId": message["contextId"],
                    "status": { "state": "TASK_STATE_SUBMITTED" },
                    "artifacts": [],
                    "history": [thought],
                });
            }
            sender.send(json!({ "task": inner.task })).unwrap();
            if text.starts_with("done") {
                inner.status("COMPLETED", Value::Null);
            }
        }
    }
    let events = stream::poll_fn(move |context| events.poll_recv(context));
    let frame = move |event| Ok::<_, Infallible>(Event::default().data(result(event).to_string()));
    Sse::new(events.map(frame)).into_response()
}
