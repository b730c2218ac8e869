//! A stand-in MCP server over Streamable HTTP, written from revision 2025-11-25. A call's arguments
//! say what it does, in this order:
//!
//! | Argument | The server |
//! |---|---|
//! | `status` | Answers with this HTTP status, and does nothing unless there is an `error` too |
//! | `log` | Logs this at the levels debug and error, and reports it as progress |
//! | `hold` | Waits for [`Workshop::release`] |
//! | `ask` | Sends this method to the client, and returns its response as the structured result |
//! | `result`, `error`, `raw` | Answers with this result, this error, or this text as its result |
//!
//! With `unlabelled`, it logs and asks on the session's own stream, and not on the call's.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::stream;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};

use super::{eventually, serve};

type Events = mpsc::UnboundedSender<String>;

#[derive(Clone)]
pub struct Workshop {
    pub url: String,
    pub state: Arc<Mutex<Contents>>,
    is_released: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Contents {
    pub tools: Vec<Value>,
    /// Put in every page of the list of tools.
    pub next_cursor: Value,
    /// The only session that it knows. Raising this drops the present one.
    pub session: u32,
    /// Whether it drops the session just before the next call.
    pub forgets_at_call: bool,
    /// Whether it answers `ping` with HTTP 405.
    pub refuses_pings: bool,
    /// The requests and notifications that it has acted on.
    received: Vec<Value>,
    streams: Vec<Events>,
    questions: HashMap<String, oneshot::Sender<Value>>,
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "title": name.to_uppercase(), "inputSchema": { "type": "object" } })
}

impl Workshop {
    /// It has the tools `look` and `write`.
    pub async fn start() -> Self {
        let contents = Contents { tools: vec![tool("look"), tool("write")], ..Contents::default() };
        let is_released = watch::Sender::new(false);
        let workshop = Self { url: String::new(), state: Arc::new(contents.into()), is_released };
        let routes = Router::new().route("/mcp", post(handle).get(listen));
        Self { url: serve(|_| routes.with_state(workshop.clone())).await + "/mcp", ..workshop }
    }

    /// The table `[mcp.shop]`, with `more` at its end.
    pub fn table(&self, more: &str) -> String {
        format!("[mcp.shop]\nurl = {:?}\n{more}\n", self.url)
    }

    /// The same, exposed with `look…` as its reads.
    pub fn exposed(&self, more: &str) -> String {
        self.table(&format!("expose = true\nread_only = [\"look*\"]\n{more}"))
    }

    /// The parameters of each message with this method.
    pub fn received(&self, method: &str) -> Vec<Value> {
        let received = &self.state.lock().received;
        let wanted = received.iter().filter(|message| message["method"] == method);
        wanted.map(|message| message["params"].clone()).collect()
    }

    pub fn calls(&self) -> usize {
        self.received("tools/call").len()
    }

    pub async fn wait_for(&self, method: &str, count: usize) {
        eventually(method, async || self.received(method).len() >= count).await;
    }

    pub fn release(&self) {
        self.is_released.send_replace(true);
    }

    pub fn announce(&self, method: &str, params: Value) {
        self.send(None, json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn change_tools(&self, change: impl FnOnce(&mut Vec<Value>)) {
        change(&mut self.state.lock().tools);
        self.announce("notifications/tools/list_changed", json!({}));
    }

    fn send(&self, stream: Option<&Events>, message: impl ToString) {
        let sessions = self.state.lock().streams.clone();
        for stream in stream.map_or(&sessions[..], std::slice::from_ref) {
            let _ = stream.send(message.to_string());
        }
    }

    async fn call(self, request: Value, own: Events) {
        let (id, arguments) = (&request["id"], &request["params"]["arguments"]);
        let said_on = Some(&own).filter(|_| arguments["unlabelled"] != true);
        let say = |method, params| {
            self.send(said_on, json!({ "jsonrpc": "2.0", "method": method, "params": params }))
        };
        if let Some(text) = arguments.get("log") {
            for level in ["debug", "error"] {
                say("notifications/message", json!({ "level": level, "data": text }));
            }
            let token = &request["params"]["_meta"]["progressToken"];
            say(
                "notifications/progress",
                json!({ "progressToken": token, "progress": 1, "message": text }),
            );
        }
        if arguments["hold"] == true {
            let _ = self.is_released.subscribe().wait_for(|is_released| *is_released).await;
        }
        let mut result = json!({ "content": [{ "type": "text", "text": "done" }] });
        if let Some(method) = arguments.get("ask") {
            let (question, (sender, response)) = (format!("q{id}"), oneshot::channel());
            self.state.lock().questions.insert(question.clone(), sender);
            let params = json!({ "message": arguments["about"] });
            self.send(
                said_on,
                json!({ "jsonrpc": "2.0", "id": question, "method": method, "params": params }),
            );
            result["structuredContent"] = response.await.unwrap();
        }
        let member = match (arguments.get("error"), arguments["raw"].as_str()) {
            (Some(error), _) => format!(r#""error":{error}"#),
            (_, Some(raw)) => format!(r#""result":{raw}"#),
            _ => format!(r#""result":{}"#, arguments.get("result").unwrap_or(&result)),
        };
        self.send(Some(&own), format!(r#"{{"jsonrpc":"2.0","id":{id},{member}}}"#));
    }

    fn result(&self, method: &str, params: &Value) -> Option<Value> {
        let documents = |key: &str, start: &str| {
            ["open", "secret"].map(|name| json!({ "name": name, key: format!("{start}{name}") }))
        };
        let text = json!({ "type": "text", "text": params["name"] });
        Some(match method {
            "initialize" => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {
                    "tools": { "listChanged": true },
                    "resources": { "subscribe": true, "listChanged": true },
                    "prompts": {},
                    "logging": {},
                    "completions": {},
                },
                "serverInfo": { "name": "workshop", "version": "1" },
                "instructions": "Mind the saw",
            }),
            "tools/list" => {
                let state = self.state.lock();
                json!({ "tools": state.tools, "nextCursor": state.next_cursor })
            }
            "resources/list" => json!({ "resources": documents("uri", "doc:///") }),
            "resources/read" => json!({ "contents": [{ "uri": params["uri"], "text": "words" }] }),
            "prompts/list" => json!({ "prompts": documents("name", "") }),
            "prompts/get" => json!({ "messages": [{ "role": "user", "content": text }] }),
            "completion/complete" => json!({ "completion": { "values": ["open", "secret"] } }),
            "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
                json!({})
            }
            _ => return None,
        })
    }
}

fn event_stream() -> (Events, Response) {
    let (sender, mut messages) = mpsc::unbounded_channel::<String>();
    let events = stream::poll_fn(move |context| {
        let event = |message| Ok::<_, Infallible>(format!("data: {message}\n\n"));
        messages.poll_recv(context).map(|message| message.map(event))
    });
    (sender, ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response())
}

async fn listen(State(workshop): State<Workshop>) -> Response {
    let (events, response) = event_stream();
    workshop.state.lock().streams.push(events);
    response
}

async fn handle(
    State(workshop): State<Workshop>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let (id, method) = (&message["id"], message["method"].as_str().unwrap_or_default());
    let session = {
        let mut state = workshop.state.lock();
        if method == "tools/call" && std::mem::take(&mut state.forgets_at_call) {
            state.session += 1;
        }
        let session = state.session.to_string();
        if headers.get("mcp-session-id").is_some_and(|sent| *sent != session) {
            return StatusCode::NOT_FOUND.into_response();
        }
        if method == "ping" && state.refuses_pings {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        if let Some(status) = message["params"]["arguments"]["status"].as_u64() {
            let status = StatusCode::from_u16(status as u16).unwrap();
            let Some(error) = message["params"]["arguments"].get("error") else {
                return status.into_response();
            };
            state.received.push(message.clone());
            return (status, Json(json!({ "jsonrpc": "2.0", "id": id, "error": error })))
                .into_response();
        }
        if let Some(question) = id.as_str().and_then(|id| state.questions.remove(id)) {
            question.send(message.clone()).unwrap();
        }
        state.received.push(message.clone());
        session
    };
    if id.is_null() || method.is_empty() {
        return StatusCode::ACCEPTED.into_response();
    }
    if method == "tools/call" {
        let (events, response) = event_stream();
        tokio::spawn(workshop.call(message, events));
        return response;
    }
    let mut answer = json!({ "jsonrpc": "2.0", "id": id });
    match workshop.result(method, &message["params"]) {
        Some(result) => answer["result"] = result,
        None => answer["error"] = json!({ "code": -32601, "message": "no such method" }),
    }
    ([("mcp-session-id", session)], Json(answer)).into_response()
}
