//! A stand-in MCP server over Streamable HTTP: a key-value store that records every write.
//! Reading a key that starts with `absent` is an error.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{eventually, serve};

/// A line for a skill's table that reads the key's present value as the fact `current`.
pub const FACT: &str = concat!(
    r#"facts.current = { tool = "get", arguments = { key = { argument = "key" } }, "#,
    r#"pointer = "/value" }"#,
);

/// How the server treats a call of `set`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Works,
    /// Every request gets 503, as from a proxy whose server is gone.
    Down,
    /// It writes, and answers only once the mode changes.
    WritesAndHangs,
    /// It takes the call, writes nothing and never answers.
    NeverAnswers,
    /// It starts an event stream for the answer. When the client resumes the stream, the server no
    /// longer knows the session.
    LosesTheSession,
    /// `get` answers only once the mode changes.
    ReadsHang,
    ToolError,
    RpcError,
    /// It writes, and returns the value as the structured result. The value's `content` field
    /// becomes the result's content.
    Echoes,
    /// It works, and `set` has one more argument.
    Upgraded,
}

#[derive(Clone)]
pub struct Tools {
    pub url: String,
    pub values: Arc<Mutex<BTreeMap<String, Value>>>,
    /// The parameters and credential of each call of a tool that is not `get`.
    calls: Arc<Mutex<Vec<Value>>>,
    /// The key of each call of `get`.
    reads: Arc<Mutex<Vec<String>>>,
    mode: watch::Sender<Mode>,
}

impl Tools {
    pub async fn start() -> Self {
        let tools = Self {
            url: String::new(),
            values: Arc::default(),
            calls: Arc::default(),
            reads: Arc::default(),
            mode: watch::Sender::new(Mode::Works),
        };
        let routes =
            Router::new().route("/mcp", post(handle).get(resume)).with_state(tools.clone());
        Self { url: serve(|_| routes).await + "/mcp", ..tools }
    }

    /// The config tables for the skill `kv.set`. `more` is appended inside the skill's table.
    pub fn config(&self, more: &str) -> String {
        format!(
            "[mcp.kv]\nurl = \"{}\"\n\n[skills.\"kv.set\"]\nmcp = \"kv\"\ntool = \"set\"\n{more}\n",
            self.url
        )
    }

    pub fn request(key: &str, value: impl Into<Value>) -> Value {
        json!({ "skill": "kv.set", "input": { "key": key, "value": value.into() } })
    }

    pub fn calls(&self) -> Vec<Value> {
        self.calls.lock().clone()
    }

    pub fn reads(&self) -> Vec<String> {
        self.reads.lock().clone()
    }

    /// How many calls of `set` have named this key.
    pub fn calls_for(&self, key: &str) -> usize {
        self.calls().iter().filter(|call| call["arguments"]["key"] == key).count()
    }

    pub async fn wait_for_calls(&self, count: usize) {
        eventually("the tool was called", async || self.calls().len() >= count).await;
    }

    pub fn set_mode(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    async fn call(&self, params: &Value, headers: &HeaderMap) -> Result<Value, &'static str> {
        let (arguments, mode) = (&params["arguments"], *self.mode.borrow());
        let key = arguments["key"].as_str().unwrap_or_default().to_owned();
        if params["name"] == "get" {
            self.reads.lock().push(key.clone());
            if mode == Mode::ReadsHang {
                drop(self.mode.subscribe().wait_for(|now| *now != mode).await);
            }
            if key.starts_with("absent") {
                return Err("there is no such key on db7.internal");
            }
            let value = self.values.lock().get(&key).cloned();
            return Ok(json!({ "content": [], "structuredContent": { "value": value } }));
        }
        if matches!(mode, Mode::Works | Mode::Upgraded | Mode::WritesAndHangs | Mode::Echoes) {
            self.values.lock().insert(key.clone(), arguments["value"].clone());
        }
        let mut call = params.clone();
        call["authorization"] =
            headers.get("authorization").and_then(|header| header.to_str().ok()).into();
        self.calls.lock().push(call);
        match mode {
            Mode::NeverAnswers => pending().await,
            Mode::WritesAndHangs => drop(self.mode.subscribe().wait_for(|now| *now != mode).await),
            Mode::Echoes => {
                let content = arguments["value"]["content"].as_array().cloned().unwrap_or_default();
                return Ok(json!({ "content": content, "structuredContent": arguments["value"] }));
            }
            Mode::RpcError => return Err("access denied"),
            Mode::ToolError => {
                let text = format!("quota exceeded for {:?}", headers.get("authorization"));
                return Ok(
                    json!({ "isError": true, "content": [{ "type": "text", "text": text }] }),
                );
            }
            Mode::Works | Mode::Upgraded | Mode::Down | Mode::LosesTheSession | Mode::ReadsHang => {
            }
        }
        Ok(json!({
            "content": [{ "type": "text", "text": "stored" }],
            "structuredContent": { "stored": key },
        }))
    }
}

async fn handle(
    State(tools): State<Tools>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if *tools.mode.borrow() == Mode::Down {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let result = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => Ok(json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "kv", "version": "1" },
        })),
        "tools/list" => {
            let mut catalog = catalog();
            if *tools.mode.borrow() == Mode::Upgraded {
                catalog["tools"][0]["inputSchema"]["properties"]["force"] =
                    json!({ "type": "boolean" });
            }
            Ok(catalog)
        }
        "tools/call" => {
            tools.call(&request["params"], &headers).await.map_err(|message| (-32603, message))
        }
        _ => Err((-32601, "no such method")),
    };
    if request["params"]["name"] == "set" && *tools.mode.borrow() == Mode::LosesTheSession {
        return ([("content-type", "text/event-stream")], "id: 1\nretry: 10\ndata:\n\n")
            .into_response();
    }
    let answer = Json(match result {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }),
        Err((code, message)) => {
            json!({
                "jsonrpc": "2.0",
                "id": request["id"],
                "error": { "code": code, "message": message },
            })
        }
    });
    ([("mcp-session-id", "1")], answer).into_response()
}

async fn resume(headers: HeaderMap) -> StatusCode {
    if headers.contains_key("last-event-id") {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::METHOD_NOT_ALLOWED
    }
}

fn catalog() -> Value {
    let key = json!({ "type": "string", "description": "A key on db7.internal" });
    json!({
        "tools": [
            {
                "name": "set",
                "description": "Writes to db7.internal",
                "inputSchema": {
                    "type": "object",
                    "properties": {
                        "key": key,
                        "value": {},
                        "ttl": { "type": "integer" },
                        "cluster": { "$ref": "#/$defs/Cluster" },
                    },
                    "required": ["key", "value"],
                    "$defs": { "Cluster": { "enum": ["eu-internal", "us-internal"] } },
                },
                "outputSchema": {
                    "type": "object",
                    "properties": { "stored": { "type": "string" } },
                    "required": ["stored"],
                },
            },
            { "name": "get", "inputSchema": { "type": "object", "properties": { "key": key } } },
            {
                "name": "wipe",
                "inputSchema": { "type": "object" },
                "annotations": { "readOnlyHint": true },
            },
        ],
    })
}
