//! The platform's MCP endpoint: stateless Streamable HTTP, behind bearer tokens.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use countersign_protocol::json;
use countersign_trust::{Authenticator, Caller, Credential, Identity, Presented};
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
use serde_json::{Map, Value, json};

use crate::deploys::Source;
use crate::{Deploy, Deploys};

/// Each tool's name, description and required arguments.
const TOOLS: [(&str, &str, &[&str]); 6] = [
    ("list_services", "Lists the services", &[]),
    ("list_deploys", "Lists a service's deploys, newest first", &["serviceId"]),
    ("get_deploy", "Gets one deploy", &["serviceId", "deployId"]),
    ("list_logs", "Reads the latest lines of services' logs", &[]),
    ("trigger_deploy", "Deploys an image, or a commit", &["serviceId"]),
    ("rollback_deploy", "Deploys an earlier deploy's image again", &["serviceId", "deployId"]),
];

pub(crate) fn routes(
    deploys: Arc<Deploys>,
    read_only: &str,
    read_write: &str,
) -> io::Result<Router> {
    let mut tokens = Authenticator::default();
    let holders = [
        (read_only, Identity::new("read-only")),
        (read_write, Identity::new("read-write").with_scopes(["write"])),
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
    let authorization = request.headers().get(http::header::AUTHORIZATION).map(|it| it.as_bytes());
    let caller = tokens
        .authenticate(Presented { authorization, ..Presented::default() })
        .await
        .map_err(|_| StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

struct Tools(Arc<Deploys>);

impl Tools {
    fn call(&self, tool: &str, arguments: &Value, may_write: bool) -> Result<String, String> {
        let text = |name: &str| arguments[name].as_str().ok_or(format!("{name} is required"));
        let history = || {
            let service = text("serviceId")?;
            let deploys: Vec<_> =
                self.0.all().into_iter().filter(|it| it.service_id == service).collect();
            if deploys.is_empty() {
                Err(format!("there is no service {service:?}"))
            } else {
                Ok(deploys)
            }
        };
        let named = || -> Result<Deploy, String> {
            let id = text("deployId")?;
            history()?
                .into_iter()
                .find(|it| it.id == id)
                .ok_or(format!("there is no deploy {id:?}"))
        };
        match tool {
            "list_services" => {
                let services: BTreeSet<_> =
                    self.0.all().into_iter().map(|it| it.service_id).collect();
                Ok(services
                    .iter()
                    .map(|id| json!({ "id": id, "name": id }))
                    .collect::<Value>()
                    .to_string())
            }
            "list_deploys" => {
                let mut deploys = history()?;
                deploys.truncate(arguments["limit"].as_u64().unwrap_or(10).clamp(1, 100) as usize);
                Ok(format!(
                    "{}\n\ncursor: {}",
                    json::to_string(&deploys),
                    deploys.last().map_or("", |it| &it.id)
                ))
            }
            "get_deploy" => Ok(json::to_string(&named()?)),
            "trigger_deploy" | "rollback_deploy" if !may_write => {
                Err("this credential is read-only".into())
            }
            "trigger_deploy" => {
                let source =
                    text("commitId").map(Source::Commit).or(text("imageUrl").map(Source::Image))?;
                Ok(json::to_string(&self.0.queue_from(text("serviceId")?, source, None).0))
            }
            "list_logs" => {
                let service = arguments["resource"][0].as_str().ok_or("resource is required")?;
                let limit = arguments["limit"].as_u64().unwrap_or(20).clamp(1, 100);
                Ok(json!({ "logs": self.0.logs(service, limit as usize) }).to_string())
            }
            "rollback_deploy" => match named()? {
                to if matches!(to.status, "live" | "deactivated") => Ok(json::to_string(
                    &self.0.queue(&to.service_id, &to.image.name, Some(to.id)).0,
                )),
                _ => Err("only a deploy that has been live can be rolled back to".into()),
            },
            _ => Err(format!("there is no tool {tool:?}")),
        }
    }
}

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
            let properties: Map<_, _> =
                required.iter().map(|&it| (it.into(), json!({ "type": "string" }))).collect();
            let schema = [
                ("type", json!("object")),
                ("properties", properties.into()),
                ("required", json!(required)),
            ];
            Tool::new(
                name,
                description,
                Map::from_iter(schema.map(|(keyword, it)| (keyword.into(), it))),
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
        let may_write = caller.is_some_and(|it| it.has_scope("write"));
        Ok(
            match self.call(&request.name, &request.arguments.unwrap_or_default().into(), may_write)
            {
                Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
                Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
            },
        )
    }
}
