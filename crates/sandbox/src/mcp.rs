//! The platform's MCP endpoint: stateless Streamable HTTP, behind bearer tokens.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use countersign_trust::{Authenticator, Caller, Credential, Identity, RequestCredentials};
use http::StatusCode;
use http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, json};

use crate::Deploys;
use crate::tools::{TOOLS, ToolCall};

pub(crate) fn routes(
    deploys: Arc<Deploys>,
    read_only: &str,
    read_write: [&str; 2],
) -> io::Result<Router> {
    let mut tokens = Authenticator::default();
    let holders = [
        (read_only, Identity::new("read-only")),
        (read_write[0], Identity::new("read-write").with_scopes(["write"])),
        (read_write[1], Identity::new("api-key").with_scopes(["write"])),
    ];
    for (token, identity) in holders {
        tokens.insert(&Credential::Token(token.into()), identity).map_err(io::Error::other)?;
    }
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service = StreamableHttpService::new(
        move || Ok(Tools(deploys.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    Ok(Router::new()
        .route_service("/mcp", service)
        .layer(from_fn_with_state(Arc::new(tokens), authenticate)))
}

async fn authenticate(
    State(tokens): State<Arc<Authenticator>>,
    mut request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let authorization =
        request.headers().get(http::header::AUTHORIZATION).map(|value| value.as_bytes());
    let caller = tokens
        .authenticate(RequestCredentials { authorization, ..RequestCredentials::default() })
        .await
        .map_err(|_| StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

struct Tools(Arc<Deploys>);

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = TOOLS.map(|(name, description, required)| {
            let properties: Map<_, _> = required
                .iter()
                .map(|&argument| (argument.into(), json!({ "type": "string" })))
                .collect();
            let schema = [
                ("type", json!("object")),
                ("properties", properties.into()),
                ("required", json!(required)),
            ];
            Tool::new(
                name,
                description,
                Map::from_iter(schema.map(|(keyword, value)| (keyword.into(), value))),
            )
        });
        Ok(ListToolsResult::with_all_items(tools.into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller =
            context.extensions.get::<Parts>().and_then(|http| http.extensions.get::<Caller>());
        let may_write = caller.is_some_and(|caller| caller.has_scope("write"));
        let call =
            ToolCall { deploys: &self.0, arguments: request.arguments.unwrap_or_default().into() };
        Ok(match call.run(&request.name, may_write) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
        })
    }
}
