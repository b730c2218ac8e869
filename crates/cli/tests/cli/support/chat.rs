//! A chat client that speaks MCP by hand, so that a test sees each request.

use serde_json::{Value, json};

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

    pub fn request(&self, method: &str, params: Value) -> reqwest::RequestBuilder {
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

    /// A tool's whole result.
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
