//! What a tool returned.

use countersign_protocol::json;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::CallError;

/// A result must fit in its task's one response, beside the request and the plan.
const MAX_RESULT_BYTES: usize = 4 << 20;

/// `{"content": […], "structuredContent": …}`, as MCP writes it.
pub(crate) struct Output(Value);

impl Output {
    pub(super) fn of(result: &CallToolResult) -> Result<Self, CallError> {
        let mut output = Self(json!({ "content": result.content }));
        if result.is_error == Some(true) {
            return Err(CallError::Failed(output.text().trim().into()));
        }
        if let Some(structured) = &result.structured_content {
            output.0["structuredContent"] = structured.clone();
        }
        Ok(output)
    }

    /// What stands in for an answer that was lost, once a read has shown the call's effect.
    pub fn reconciled() -> Value {
        json!({ "content": [], "reconciled": true })
    }

    pub fn from_value(value: Value) -> Self {
        Self(value)
    }

    /// The result, or a mark in its place if it is too large or too deep to keep.
    pub fn into_value(self) -> Value {
        let text = self.0.to_string();
        if text.len() <= MAX_RESULT_BYTES
            && json::check_depth(text.as_bytes(), json::DEFAULT_MAX_DEPTH - 16).is_ok()
        {
            return self.0;
        }
        json!({ "content": [], "oversized": true })
    }

    fn text(&self) -> String {
        let blocks = self.0["content"].as_array().into_iter().flatten();
        blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The structured result; else the text, as JSON if it is a JSON object or array.
    pub fn data(&self) -> Value {
        self.0.get("structuredContent").cloned().unwrap_or_else(|| {
            let text = self.text();
            let parsed = json::parse::<Value>(text.as_bytes(), json::DEFAULT_MAX_DEPTH).ok();
            parsed.filter(|it| it.is_object() || it.is_array()).unwrap_or(text.into())
        })
    }

    /// Like [`data`](Self::data), for tools that write more text after their JSON.
    pub fn leading_json(&self) -> Option<Value> {
        self.0
            .get("structuredContent")
            .cloned()
            .or_else(|| serde_json::Deserializer::from_str(&self.text()).into_iter().next()?.ok())
    }
}
