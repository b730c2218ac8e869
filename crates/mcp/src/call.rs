//! Carrying out one tool call, as A2A operations under the caller's own identity.

use std::time::Duration;

use countersign_engine::Engine;
use countersign_gate::Gate;
use countersign_gate::agent::{OfferedSkill, STATUS_TOOL};
use countersign_protocol::{
    Call, Error, ErrorKind, Message, Reply, SendMessageRequest, Task, TaskState, Timestamp,
    is_up_to_caller, json,
};
use countersign_server::{Handle, ServiceAccess, engine_of};
use countersign_trust::Caller;
use http::HeaderMap;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::repeats::{self, CallHistory};
use crate::result;
use crate::tools::LONGEST_WAIT_SECONDS;

/// How long a call waits for a request that needs no approval.
const INITIAL_WAIT: Duration = Duration::from_secs(10);

/// The arguments of the status and cancel tools.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FollowUp {
    task_id: String,
    wait_seconds: Option<u64>,
}

pub(crate) struct ToolCall<'a> {
    pub gate: &'a Gate,
    pub handle: &'a Handle,
    pub caller: &'a Caller,
    pub headers: HeaderMap,
    /// Canceled once the client has hung up.
    pub disconnected: &'a CancellationToken,
}

impl ToolCall<'_> {
    fn engine(&self) -> &Engine {
        engine_of(self.handle)
    }

    async fn call(&self, call: Call) -> Result<Task, Error> {
        let task = match ServiceAccess(self.handle).call(self.caller, &self.headers, call).await? {
            Reply::Task(task) => Some(task),
            Reply::Sent(sent) => sent.into_task(),
            _ => None,
        };
        task.ok_or_else(|| Error::new(ErrorKind::Internal, "the gate answered with no task"))
    }

    async fn send(&self, message: Message) -> Result<Task, Error> {
        self.call(Call::Send(SendMessageRequest::new(message).return_immediately().into())).await
    }

    /// Waits up to `limit` for the task to reach a wanted state, and returns it as it then stands.
    async fn wait(
        &self,
        task: Task,
        limit: Duration,
        wanted: fn(TaskState) -> bool,
    ) -> Result<Task, Error> {
        if wanted(task.status.state) {
            return Ok(task);
        }
        // The wait ends when the caller's credential expires, since it may see nothing after that.
        let limit =
            self.caller.expires().map_or(limit, |expiry| limit.min(expiry.since(Timestamp::now())));
        let _ = timeout(
            limit,
            self.disconnected.run_until_cancelled(self.engine().reaches(&task.id, wanted)),
        )
        .await;
        self.call(Call::GetTask(task.id.as_str().into())).await
    }

    /// Opens a request for the skill, or finds the one that this call repeats.
    pub async fn request_skill(
        &self,
        skill: &OfferedSkill<'_>,
        input: Value,
    ) -> Result<CallToolResult, Error> {
        let Self { gate, caller, .. } = *self;
        let history = CallHistory::new(self.engine(), caller, skill, &input, gate.expiry());
        let message = Message::from(json!({ "skill": skill.id, "input": input }));
        if !caller.has_scope(&skill.scope) {
            // Sent only so that the service refuses it, and writes the refusal to the audit trail.
            self.send(message.clone()).await?;
        }
        gate.check_request(caller, &message).map_err(|problem| {
            Error::new(ErrorKind::InvalidParams, format!("the arguments cannot be used: {problem}"))
        })?;
        let mut message_id = history.message_id(None).await?;
        let task = loop {
            let task = self.send(message.clone().with_id(message_id.as_str())).await?;
            if history.is_answered_by(&message_id, &task).await? {
                break task;
            }
            message_id = history.message_id(Some(&message_id)).await?;
        };
        let preface = match (message_id.is_new, task.status.state.is_terminal()) {
            (true, _) => String::new(),
            (_, false) => {
                "You have asked for this already, and no second request was opened. ".into()
            }
            (_, true) => format!(
                "This is the outcome of your earlier, identical call, which was not run again. If \
                 the user wants a second run, call {STATUS_TOOL} on this one first. "
            ),
        };
        let task = self.wait(task, INITIAL_WAIT, TaskState::is_settled).await?;
        if task.status.state.is_terminal() && !self.disconnected.is_cancelled() {
            history.mark_reported(message_id).await;
        }
        Ok(result::from_task(&task, self.handle.url(), &preface))
    }

    pub async fn status(&self, input: &Value) -> Result<CallToolResult, Error> {
        let FollowUp { task_id, wait_seconds } = json::from_value(input)?;
        let limit = Duration::from_secs(wait_seconds.unwrap_or(u64::MAX).min(LONGEST_WAIT_SECONDS));
        let task = self.call(Call::GetTask(task_id.as_str().into())).await?;
        let task = self.wait(task, limit, is_up_to_caller).await?;
        Ok(self.follow_up_result(&task).await)
    }

    pub async fn cancel(&self, input: &Value) -> Result<CallToolResult, Error> {
        let FollowUp { task_id, .. } = json::from_value(input)?;
        Ok(self.follow_up_result(&self.call(Call::Cancel(task_id.as_str().into())).await?).await)
    }

    async fn follow_up_result(&self, task: &Task) -> CallToolResult {
        if task.status.state.is_terminal() && !self.disconnected.is_cancelled() {
            repeats::forget(self.engine(), task).await;
        }
        result::from_task(task, self.handle.url(), "")
    }
}
