//! Each tool call, as A2A operations under the caller's own identity.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::Engine;
use countersign_gate::agent::{CANCEL_TOOL, OfferedSkill, STATUS_TOOL};
use countersign_gate::approvals::Approvals;
use countersign_protocol::{
    Call, Error, ErrorKind, Message, Reply, SendMessageRequest, Task, TaskState, Timestamp, json,
};
use countersign_server::{Handle, ServiceAccess, engine_of};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::repeats::{self, Series};
use super::tools::{self, LONGEST_WAIT_SECONDS};
use super::{Visit, report};

/// How long a call waits for a request that needs no approval.
const QUICK: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Chat {
    pub approvals: Approvals,
    pub handle: Handle,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FollowUp {
    task_id: String,
    wait_seconds: Option<u64>,
}

struct Calling<'a> {
    chat: &'a Chat,
    visit: &'a Visit,
    headers: HeaderMap,
    /// Set once the client has hung up.
    gone: &'a CancellationToken,
}

fn visit(context: &RequestContext<RoleServer>) -> Result<&Visit, ErrorData> {
    let visit =
        context.extensions.get::<Parts>().and_then(|http| http.extensions.get::<Arc<Visit>>());
    visit
        .map(|it| &**it)
        .ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

impl ServerHandler for Chat {
    fn get_info(&self) -> ServerConfig {
        tools::server_config()
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(&super::VERSIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(
            self.approvals.gate(),
            &visit(&context)?.caller,
        )))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (visit, input) = (visit(&context)?, Value::from(request.arguments.unwrap_or_default()));
        // MCP carries trace context in `_meta`.
        let mut headers = visit.headers.clone();
        for name in ["traceparent", "tracestate"] {
            headers.extend(context.meta.get(name).and_then(|it| {
                Some((HeaderName::from_static(name), HeaderValue::from_str(it.as_str()?).ok()?))
            }));
        }
        let calling = Calling { chat: self, visit, headers, gone: &context.ct };
        let skill = self.approvals.gate().offers().find(|it| {
            it.tool_name == request.name && (it.listed || visit.caller.has_scope(&it.scope))
        });
        let result = match (&*request.name, skill) {
            (STATUS_TOOL, _) => calling.status(&input).await,
            (CANCEL_TOOL, _) => calling.cancel(&input).await,
            (_, Some(skill)) => calling.ask(&skill, input).await,
            (_, None) => return Err(ErrorData::invalid_params("there is no such tool", None)),
        };
        let result = result.unwrap_or_else(|error| {
            let words = CallToolResult::error(vec![ContentBlock::text(
                countersign_gate::display::sentence(&error),
            )]);
            if error.kind() == ErrorKind::PermissionDenied {
                let _ = visit.refusal.set(error);
            }
            words
        });
        Ok(result.into())
    }
}

impl Calling<'_> {
    fn engine(&self) -> &Engine {
        engine_of(&self.chat.handle)
    }

    async fn call(&self, call: Call) -> Result<Task, Error> {
        let task = match ServiceAccess(&self.chat.handle)
            .call(&self.visit.caller, &self.headers, call)
            .await?
        {
            Reply::Task(task) => Some(task),
            Reply::Sent(sent) => sent.into_task(),
            _ => None,
        };
        task.ok_or_else(|| Error::new(ErrorKind::Internal, "the gate answered with no task"))
    }

    async fn send(&self, message: Message) -> Result<Task, Error> {
        self.call(Call::Send(SendMessageRequest::new(message).return_immediately().into())).await
    }

    /// The task once it is in a wanted state, or as it stands after `patience`.
    async fn wait(
        &self,
        task: Task,
        patience: Duration,
        wanted: fn(TaskState) -> bool,
    ) -> Result<Task, Error> {
        if wanted(task.status.state) {
            return Ok(task);
        }
        // A caller sees nothing more once its credential has run out.
        let patience = self
            .visit
            .caller
            .expires()
            .map_or(patience, |it| patience.min(it.since(Timestamp::now())));
        let _ = timeout(
            patience,
            self.gone.run_until_cancelled(self.engine().reaches(&task.id, wanted)),
        )
        .await;
        self.call(Call::GetTask(task.id.as_str().into())).await
    }

    async fn ask(&self, skill: &OfferedSkill<'_>, input: Value) -> Result<CallToolResult, Error> {
        let (gate, caller) = (self.chat.approvals.gate(), &self.visit.caller);
        let series = Series::new(self.engine(), caller, skill, &input, gate.expiry());
        let message = Message::from(json!({ "skill": skill.id, "input": input }));
        if !caller.has_scope(&skill.scope) {
            // The service refuses it, and audits that.
            self.send(message.clone()).await?;
        }
        gate.check_request(caller, &message).map_err(|problem| {
            Error::new(ErrorKind::InvalidParams, format!("the arguments cannot be used: {problem}"))
        })?;
        let mut current = series.current(None).await?;
        let task = loop {
            let task = self.send(message.clone().with_id(current.message_id())).await?;
            if series.is_answered_by(&current, &task).await? {
                break task;
            }
            current = series.current(Some(&current)).await?;
        };
        let preface = match (current.is_new, task.status.state.is_terminal()) {
            (true, _) => String::new(),
            (_, false) => {
                "You have asked for this already, and no second request was opened. ".into()
            }
            (_, true) => format!(
                "This is the outcome of your earlier, identical call, which was not run again. If the user wants a second run, call {STATUS_TOOL} on this one first. "
            ),
        };
        let task = self.wait(task, QUICK, TaskState::is_settled).await?;
        if task.status.state.is_terminal() && !self.gone.is_cancelled() {
            series.told(current).await;
        }
        Ok(report::of(&task, self.chat.handle.url(), &preface))
    }

    async fn status(&self, input: &Value) -> Result<CallToolResult, Error> {
        let FollowUp { task_id, wait_seconds } = json::from_value(input)?;
        let patience =
            Duration::from_secs(wait_seconds.unwrap_or(u64::MAX).min(LONGEST_WAIT_SECONDS));
        let task = self.call(Call::GetTask(task_id.as_str().into())).await?;
        let task = self.wait(task, patience, countersign_protocol::is_up_to_caller).await?;
        Ok(self.followed_up(&task).await)
    }

    async fn cancel(&self, input: &Value) -> Result<CallToolResult, Error> {
        let FollowUp { task_id, .. } = json::from_value(input)?;
        Ok(self.followed_up(&self.call(Call::Cancel(task_id.as_str().into())).await?).await)
    }

    async fn followed_up(&self, task: &Task) -> CallToolResult {
        if task.status.state.is_terminal() && !self.gone.is_cancelled() {
            repeats::close(self.engine(), task).await;
        }
        report::of(task, self.chat.handle.url(), "")
    }
}
