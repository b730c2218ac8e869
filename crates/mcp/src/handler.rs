//! The MCP methods: listing tools, and dispatching a call to one.

use std::borrow::Cow;
use std::sync::Arc;

use countersign_gate::agent::{CANCEL_TOOL, STATUS_TOOL};
use countersign_gate::approvals::Approvals;
use countersign_gate::display::sentence;
use countersign_protocol::ErrorKind;
use countersign_server::Handle;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

use crate::call::ToolCall;
use crate::request::AuthenticatedRequest;
use crate::tools;

pub(crate) static VERSIONS: [ProtocolVersion; 3] =
    [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2026_07_28];

#[derive(Clone)]
pub(crate) struct Handler {
    pub approvals: Approvals,
    pub handle: Handle,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        tools::server_config()
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(&VERSIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(
            self.approvals.gate(),
            &authenticated(&context)?.caller,
        )))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let authenticated = authenticated(&context)?;
        let input = Value::from(request.arguments.unwrap_or_default());
        // MCP carries trace context in `_meta`.
        let mut headers = authenticated.headers.clone();
        for name in ["traceparent", "tracestate"] {
            headers.extend(context.meta.get(name).and_then(|value| {
                Some((HeaderName::from_static(name), HeaderValue::from_str(value.as_str()?).ok()?))
            }));
        }
        let gate = self.approvals.gate();
        let call = ToolCall {
            gate,
            handle: &self.handle,
            caller: &authenticated.caller,
            headers,
            disconnected: &context.ct,
        };
        let skill = gate.offers().find(|skill| {
            skill.tool_name == request.name
                && (skill.listed || authenticated.caller.has_scope(&skill.scope))
        });
        let result = match (&*request.name, skill) {
            (STATUS_TOOL, _) => call.status(&input).await,
            (CANCEL_TOOL, _) => call.cancel(&input).await,
            (_, Some(skill)) => call.request_skill(&skill, input).await,
            (_, None) => return Err(ErrorData::invalid_params("there is no such tool", None)),
        };
        let result = result.unwrap_or_else(|error| {
            let result = CallToolResult::error(vec![ContentBlock::text(sentence(&error))]);
            if error.kind() == ErrorKind::PermissionDenied {
                let _ = authenticated.refusal.set(error);
            }
            result
        });
        Ok(result.into())
    }
}

fn authenticated(context: &RequestContext<RoleServer>) -> Result<&AuthenticatedRequest, ErrorData> {
    let http = context.extensions.get::<Parts>();
    let request = http.and_then(|http| http.extensions.get::<Arc<AuthenticatedRequest>>());
    request
        .map(Arc::as_ref)
        .ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}
