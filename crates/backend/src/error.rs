//! How a read or a call fails.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Each variant says whether the request may have arrived, and so whether it may have had an
/// effect.
#[derive(Debug, PartialEq)]
pub enum CallError {
    /// It did not arrive, because the backend could not be reached or had dropped the session. A
    /// new session may do better. The text is for the requester.
    NotSent(String),
    /// It was turned away before it reached the tool, as by HTTP 403. The text is for the
    /// requester.
    Refused(String),
    /// It may have arrived, and no answer came. The text says how, for the requester.
    NoAnswer(String),
    /// It began, and was ended for taking too long, so no more of it will happen. The text says so,
    /// for the requester.
    Stopped(String),
    /// It arrived, and the tool answered with an error.
    Failed(ToolError),
}

impl CallError {
    pub fn failed(text: impl Into<String>) -> Self {
        Self::Failed(ToolError { text: text.into(), ..ToolError::default() })
    }
}

/// An error that a tool answered with. It may hold a secret.
#[derive(Debug, Default, PartialEq)]
pub struct ToolError {
    pub text: String,
    /// The whole answer, as `{"result": …}` or `{"error": …}`, unless it was past a limit.
    pub answer: Option<Value>,
    /// Whether, in answer to a retry, it can mean that the first try is still under way.
    pub may_be_busy: bool,
}

/// A JSON-RPC error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// MCP's own codes. 2026-07-28 has `INVALID_PARAMS` in place of `NO_RESOURCE`.
    pub const NO_RESOURCE: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: Value::Null }
    }

    pub fn no_method() -> Self {
        Self::new(Self::NO_METHOD, "there is no such method")
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Self::INTERNAL, message)
    }
}
