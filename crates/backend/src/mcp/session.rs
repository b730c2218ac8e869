//! One MCP session, and a tool call on it.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::TraceContext;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResponse, MetaObject, RequestMetaObject};
use serde_json::{Map, Value};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connect::Connection;
use super::result::output_of;
use super::screen::OVERSIZED;
use crate::{CallError, Info, Output};

/// The message of the error that rmcp makes up when a call's stream cannot be resumed. It does not
/// come from the tool.
const SESSION_LOST: &str = "Session expired (HTTP 404)";

#[derive(Clone)]
pub(super) struct McpSession {
    pub connection: Arc<Connection>,
    /// The OAuth token that it sends. A renewed token gets a new session.
    pub token: Option<Arc<str>>,
    pub timeout: Duration,
    /// Cancelled once a request has gone unanswered, so that the next one gets a new session.
    pub broken: CancellationToken,
}

impl McpSession {
    pub fn is_usable_with(&self, token: &Option<Arc<str>>) -> bool {
        self.token == *token
            && !self.broken.is_cancelled()
            && !self.connection.is_transport_closed()
    }

    /// Sends `tools/call` once.
    pub async fn call_tool(
        &self,
        info: &Info,
        tool: &str,
        arguments: Map<String, Value>,
        trace: Option<&TraceContext>,
    ) -> Result<Output, CallError> {
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        params.meta = trace.map(|trace| {
            let members = trace.headers().map(|(name, value)| (name.into(), value.into()));
            RequestMetaObject(MetaObject(members.collect()))
        });
        let how = match timeout(self.timeout, self.connection.call_tool_once(params)).await {
            Ok(Ok(CallToolResponse::Complete(result))) => return output_of(&result),
            Ok(Err(ServiceError::ResponseTooLarge { .. })) => return Ok(Output::oversized()),
            Ok(Err(ServiceError::McpError(error))) if error.message == OVERSIZED => {
                return Ok(Output::oversized());
            }
            Ok(Err(ServiceError::McpError(error))) if error.message != SESSION_LOST => {
                return Err(CallError::Failed(error.message.trim().into()));
            }
            Ok(Ok(_)) => "The tool asked for more input or deferred its answer, \
                 which the gate does not support"
                .into(),
            Ok(Err(error)) => {
                let cause =
                    (!info.handles_secrets).then(|| info.redactor.redact(&error.to_string()));
                tracing::warn!(tool, ?cause, "an MCP call got no answer");
                "The connection to the MCP server broke before it answered".into()
            }
            Err(_) => format!("The MCP server did not answer within {:?}", self.timeout),
        };
        self.broken.cancel();
        Err(CallError::NoAnswer(how))
    }
}
