//! `countersign mcp`: a gate's `/mcp` on stdio, for chat clients that can only start a program.

use std::path::PathBuf;

use countersign_mcp::{PATH, server_config};
use countersign_protocol::{Binding, Version};
use countersign_trust::http::{describe, root_cause, secret_header};
use http::HeaderMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerConfig,
};
use rmcp::service::{RequestContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient, RoleServer, ServerHandler,
    ServiceError, ServiceExt,
};

use crate::failure::{Failure, Result};
use crate::files::read_secret;
use crate::options::Agent;

#[derive(clap::Args)]
pub struct Args {
    /// A file that holds the bearer token, so that the chat client's settings need not
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    agent: Agent,
}

/// Serves until the chat client hangs up. It starts even while the gate is down, since few chat
/// clients start a server a second time.
pub async fn run(args: Args) -> Result {
    args.agent()?.anonymous().map(drop)?;
    let serving = args
        .serve(rmcp::transport::stdio())
        .await
        .map_err(|error| Failure::other(root_cause(&error)))?;
    serving.waiting().await.map(drop).map_err(Failure::other)
}

impl Args {
    fn agent(&self) -> Result<Agent> {
        let token = self.token_file.as_deref().map(|file| read_secret(file, "--token-file"));
        let token = token.transpose().map_err(Failure::usage)?;
        let Some(agent) = self.agent.for_interface(Binding::JsonRpc, Version::V1_0) else {
            return Err(Failure::usage(
                "`mcp` finds the gate through its JSON-RPC 1.0 interface; leave out --transport \
                 and --a2a-version",
            ));
        };
        Ok(agent.for_mcp(token))
    }

    /// Connects to the gate. Each request does so anew, so that neither the verified card nor the
    /// credential can go stale.
    async fn connect(&self) -> Result<RunningService<RoleClient, ()>> {
        let agent = self.agent()?;
        let url = agent.anonymous()?.connect().await?.interface_url();
        let mut headers = HeaderMap::new();
        for (name, value) in agent.headers().await? {
            let header = secret_header(&name, &value);
            headers.extend([header.ok_or_else(|| {
                Failure::usage(format!(
                    "the header {name:?} has a character that HTTP does not allow"
                ))
            })?]);
        }
        let mut http = agent.tls()?.builder().map_err(Failure::usage)?.default_headers(headers);
        if let Some(limit) = agent.timeout() {
            http = http.read_timeout(limit);
        }
        let http = http.build().map_err(|error| Failure::other(describe(error)))?;
        let config = StreamableHttpClientTransportConfig::with_uri(format!(
            "{}{PATH}",
            url.trim_end_matches('/')
        ));
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        };
        let connected = ()
            .serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(http, config),
                lifecycle,
            )
            .await;
        connected.map_err(|error| {
            let problem = match error.is_authorization_required() {
                true => "the gate did not let us in, so check the token",
                false => "the gate's MCP endpoint failed",
            };
            Failure::unreachable(format!("{problem}: {}", root_cause(&error)))
        })
    }
}

fn failed(problem: impl ToString) -> ErrorData {
    ErrorData::internal_error(problem.to_string(), None)
}

impl ServerHandler for Args {
    fn get_info(&self) -> ServerConfig {
        server_config()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let gate = self.connect().await.map_err(failed)?;
        Ok(ListToolsResult::with_all_items(gate.list_all_tools().await.map_err(failed)?))
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // `_meta` describes the chat client's revision of MCP, which may not be the one that we
        // speak to the gate.
        request.meta = None;
        let call = async {
            let gate = self.connect().await.map_err(|failure| failure.to_string())?;
            match gate.call_tool_once(request).await {
                Ok(answer) => Ok(Ok(answer)),
                Err(ServiceError::McpError(refusal)) => Ok(Err(refusal)),
                Err(error) => Err(format!(
                    "the gate did not answer, so make the same call again now, which finds the \
                     request if it arrived: {}",
                    root_cause(&error)
                )),
            }
        };
        let answer = context
            .ct
            .run_until_cancelled(call)
            .await
            .ok_or_else(|| failed("the call was canceled"))?;
        answer.unwrap_or_else(|problem: String| {
            Ok(CallToolResult::error(vec![ContentBlock::text(problem)]).into())
        })
    }
}
