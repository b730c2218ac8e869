//! An MCP server's resources and prompts, as a backend with one read-only tool for each. The gate
//! can then judge, audit and approve reading one as it does any tool.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::client::Mcp;
use crate::{
    Approval, Backend, Call, CallContext, CallError, Freshness, Info, Output, ReadTool, Session,
    Tool, ToolList,
};

pub struct Documents {
    server: Arc<Mcp>,
    tools: Arc<ToolList>,
}

impl Documents {
    /// The tools' names. Each is also the method that it stands for, and takes its parameters.
    pub const READ_RESOURCE: &str = "resources/read";
    pub const GET_PROMPT: &str = "prompts/get";

    pub fn new(server: Arc<Mcp>) -> Self {
        let tool = |name: &str, properties, required| Tool {
            name: name.into(),
            input_schema: json!({
                "type": "object",
                "properties": properties,
                "required": [required],
                "additionalProperties": false,
            }),
            ..Tool::default()
        };
        let text = json!({ "type": "string" });
        let prompt = json!({ "name": text, "arguments": { "type": "object" } });
        let tools = [
            tool(Self::READ_RESOURCE, json!({ "uri": text }), "uri"),
            tool(Self::GET_PROMPT, prompt, "name"),
        ];
        Self { server, tools: Arc::new(tools.into_iter().collect()) }
    }

    pub fn tools(&self) -> &Arc<ToolList> {
        &self.tools
    }

    /// Refuses any other name, since that would be sent as a method.
    fn method(&self, tool: &str) -> Result<&str, CallError> {
        let known = self.tools.named(tool).map(|tool| tool.name.as_str());
        known.ok_or_else(|| CallError::Refused("There is no such tool".into()))
    }
}

#[async_trait]
impl<Approved: Approval> Backend<Approved> for Documents {
    fn info(&self) -> &Info {
        &self.server.shared().info
    }

    async fn list(&self, _: Freshness) -> Result<Arc<ToolList>, String> {
        Ok(self.tools.clone())
    }

    async fn open(&self) -> Result<Session, String> {
        Backend::<Approved>::open(&*self.server).await
    }

    async fn read_for(
        &self,
        tool: &ReadTool,
        arguments: Map<String, Value>,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        self.server.read_by(self.method(tool.name())?, arguments.into(), context).await
    }

    async fn call(
        &self,
        session: &Session,
        approved: Approved,
        context: &CallContext,
    ) -> Result<Output, CallError> {
        let Call { tool, arguments, .. } = approved.into_call();
        self.server.call_on(session, self.method(&tool)?, arguments.into(), context).await
    }

    /// The connection is the server's to close.
    async fn close(&self) {}
}
