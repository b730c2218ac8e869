//! What the HTTP endpoint and the MCP handler tell each other about one request.

use std::sync::OnceLock;

use countersign_protocol::Error;
use countersign_trust::Caller;
use http::HeaderMap;

/// It passes through the MCP library as an extension of the HTTP request.
pub(crate) struct AuthenticatedRequest {
    pub caller: Caller,
    pub headers: HeaderMap,
    /// The handler sets this if the caller has no right to the call. The endpoint then answers
    /// with an HTTP error in place of the tool's result, as MCP requires.
    pub refusal: OnceLock<Error>,
}
