//! MCP's names, frames and headers. No I/O.
//!
//! Revisions up to 2025-11-25 begin with a handshake and may keep a session. The *stateless*
//! revision, 2026-07-28, has neither: each request says who sends it, in its `_meta`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_protocol::json;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::RpcError;

pub const STATELESS: &str = "2026-07-28";
pub const LAST_WITH_HANDSHAKE: &str = "2025-11-25";

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const EVENT_STREAM: &str = "text/event-stream";
pub const ACCEPT_BOTH: &str = "application/json, text/event-stream";

/// Keys of `_meta`.
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";
pub const LOG: &str = "notifications/message";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// What the gate calls itself, as a client and as a server.
pub fn implementation() -> Value {
    json!({ "name": "countersign", "version": env!("CARGO_PKG_VERSION") })
}

pub fn request(id: &Value, method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#, json!(method))
}

pub fn notification(method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, json!(method))
}

pub fn response(id: &Value, answer: &Result<Value, RpcError>) -> String {
    let (member, value) = match answer {
        Ok(result) => ("result", json::to_string(result)),
        Err(error) => ("error", json::to_string(error)),
    };
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#)
}

/// The headers in which a stateless request repeats its method, and the name of what it is about.
pub fn routing_headers(method: &str, params: &Value) -> HeaderMap {
    let name = match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params["taskId"].as_str(),
        _ => None,
    };
    let headers = [("mcp-method", Some(method)), ("mcp-name", name)].into_iter();
    headers
        .filter_map(|(header, text)| Some((HeaderName::from_static(header), encode(text?)?)))
        .collect()
}

/// The headers that repeat those arguments which a tool's schema marks with `x-mcp-header`.
pub fn argument_headers(schema: &Value, arguments: &Value) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let text = match &arguments[name] {
            Value::Null | Value::Array(_) => continue,
            nested @ Value::Object(_) => {
                headers.extend(argument_headers(property, nested));
                continue;
            }
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let header = property["x-mcp-header"].as_str();
        let header = header.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
        headers.extend(header.zip(encode(&text)));
    }
    headers
}

/// Text that a header cannot hold as it is goes in Base64.
fn encode(text: &str) -> Option<HeaderValue> {
    let (start, end) = ENCODED;
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with(start) && text.ends_with(end));
    let text = if is_plain {
        text.into()
    } else {
        format!("{start}{}{end}", BASE64_STANDARD.encode(text))
    };
    HeaderValue::try_from(text).ok()
}

/// The bytes that one of those headers stands for.
pub fn decode(header: &HeaderValue) -> Option<Vec<u8>> {
    let (start, end) = ENCODED;
    let text = header.to_str().ok()?;
    match text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_stays_text_in_a_header() {
        for text in ["plain", " padded ", "two\r\nx-lines: 1", "世界", "=?base64?QQ==?="] {
            let marked = json!({ "properties": { "b": { "x-mcp-header": "Zone" } } });
            let schema = json!({ "properties": { "a": marked, "other": {} } });
            let headers = argument_headers(&schema, &json!({ "a": { "b": text }, "other": 1 }));
            assert_eq!((headers.len(), decode(&headers["mcp-param-zone"])), (1, Some(text.into())));
        }
    }
}
