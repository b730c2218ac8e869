//! A client of `/mcp/NAME` with no SDK, in either kind of revision, that shows each message.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Gate, http, token, with_timeout};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Clone)]
pub struct Guest {
    pub url: String,
    token: String,
    /// Unset for a stateless client.
    session: Option<String>,
    capabilities: Value,
}

/// The messages of one response, as they come.
pub struct Messages {
    response: Response,
    unread: String,
}

impl Messages {
    /// `None` at the response's end.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some((event, rest)) = self.unread.clone().split_once("\n\n") {
                self.unread = rest.into();
                match event.split_once("data: ") {
                    Some((_, data)) => return Some(serde_json::from_str(data).unwrap()),
                    None => continue,
                }
            }
            match with_timeout(self.response.chunk()).await.unwrap() {
                Some(chunk) => self.unread += str::from_utf8(&chunk).unwrap(),
                None => return serde_json::from_str(&std::mem::take(&mut self.unread)).ok(),
            }
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut all = Vec::new();
        while let Some(message) = self.next().await {
            all.push(message);
        }
        all
    }
}

impl Guest {
    /// A client of `/mcp/shop` in revision 2026-07-28, which takes sampling and elicitation.
    pub fn stateless(gate: &Gate, identity: &str) -> Self {
        let capabilities = json!({ "sampling": {}, "elicitation": {} });
        Self {
            url: format!("{}/mcp/shop", gate.url),
            token: token(identity),
            session: None,
            capabilities,
        }
    }

    /// The same with the Tasks extension.
    pub fn with_tasks(gate: &Gate, identity: &str) -> Self {
        let mut guest = Self::stateless(gate, identity);
        guest.capabilities["extensions"] = json!({ "io.modelcontextprotocol/tasks": {} });
        guest
    }

    /// The same in revision 2025-11-25, with a new session.
    pub async fn with_session(gate: &Gate, identity: &str) -> Self {
        let guest = Self { session: Some(String::new()), ..Self::stateless(gate, identity) };
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": guest.capabilities });
        let greeted = guest.request("initialize", hello).1.send().await.unwrap();
        Self {
            session: Some(greeted.headers()["mcp-session-id"].to_str().unwrap().into()),
            ..guest
        }
    }

    fn with_headers(&self, request: RequestBuilder) -> RequestBuilder {
        let request = request
            .bearer_auth(&self.token)
            .header("accept", "application/json, text/event-stream");
        match &self.session {
            Some(id) => {
                request.header("mcp-protocol-version", "2025-11-25").header("mcp-session-id", id)
            }
            None => request.header("mcp-protocol-version", "2026-07-28"),
        }
    }

    /// A request, with its id.
    pub fn request(&self, method: &str, mut params: Value) -> (u64, RequestBuilder) {
        let (id, mut request) =
            (NEXT_ID.fetch_add(1, Relaxed), self.with_headers(http().post(&self.url)));
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str());
            request =
                request.header("mcp-method", method).header("mcp-name", name.unwrap_or_default());
        }
        (
            id,
            request
                .json(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })),
        )
    }

    pub async fn messages(request: RequestBuilder) -> Messages {
        Messages { response: with_timeout(request.send()).await.unwrap(), unread: String::new() }
    }

    pub async fn begin(&self, method: &str, params: Value) -> Messages {
        Self::messages(self.request(method, params).1).await
    }

    /// The session's own stream.
    pub async fn listen(&self) -> Messages {
        Self::messages(self.with_headers(http().get(&self.url))).await
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let sent = self.with_headers(http().post(&self.url)).json(&message).send().await;
        assert_eq!(sent.unwrap().status(), 202);
    }

    /// The whole response.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.begin(method, params).await.rest().await.pop().unwrap()
    }

    /// A tool's result.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).await["result"]
            .take()
    }

    /// The names of the tools or prompts, or of the resources, that it is shown.
    pub async fn names(&self, list: &str) -> Vec<String> {
        let listed = self.rpc(&format!("{list}/list"), json!({})).await;
        let items = listed["result"][list].as_array().unwrap_or_else(|| panic!("{listed}"));
        items.iter().map(|item| item["name"].as_str().unwrap().into()).collect()
    }
}
