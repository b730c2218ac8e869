//! A minimal MCP client with no SDK, so that a test controls each request.

use std::process::Stdio;

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::{Gate, http, token};

#[derive(Clone)]
pub struct Chat {
    pub url: String,
    pub token: String,
}

impl Chat {
    pub fn new(gate: &Gate, identity: &str) -> Self {
        Self { url: format!("{}/mcp", gate.url), token: token(identity) }
    }

    pub fn request(&self, method: &str, params: Value) -> RequestBuilder {
        let request = http()
            .post(&self.url)
            .bearer_auth(&self.token)
            .header("accept", "application/json, text/event-stream");
        request
            .header("mcp-protocol-version", "2025-06-18")
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    }

    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.request(method, params).send().await.unwrap().json().await.unwrap()
    }

    /// Calls a tool, and returns its whole result.
    pub async fn result(&self, tool: &str, arguments: Value) -> Value {
        self.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).await["result"]
            .take()
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let mut result = self.result(tool, arguments).await;
        assert!(result["structuredContent"].is_object(), "{result}");
        result["structuredContent"].take()
    }

    pub async fn status(&self, report: &Value) -> Value {
        self.call("task_status", json!({ "taskId": report["taskId"] })).await
    }
}

impl Chat {
    /// Starts `countersign mcp`, and returns its answer to `tools/list`.
    pub async fn list_over_stdio(relay: &mut Command) -> String {
        let hello = json!({
            "jsonrpc": "2.0",
            "id": 1,
            "method": "initialize",
            "params": {
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "clientInfo": { "name": "a", "version": "1" },
            },
        });
        let list = json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" });
        let mut relay =
            relay.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let calls = format!("{hello}\n{list}\n");
        relay.stdin.as_mut().unwrap().write_all(calls.as_bytes()).await.unwrap();
        let mut answers = BufReader::new(relay.stdout.take().unwrap()).lines();
        answers.next_line().await.unwrap();
        answers.next_line().await.unwrap().unwrap()
    }
}
