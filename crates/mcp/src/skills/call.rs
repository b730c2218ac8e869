//! Carrying out one tool call, as A2A operations under the caller's own identity.

use std::time::Duration;

use countersign_backend::RpcError;
use countersign_gate::agent::{CANCEL_TOOL, STATUS_TOOL};
use countersign_protocol::{Error, Task, TaskState, is_up_to_caller, json};
use serde::Deserialize;
use serde_json::Value;

use super::result;
use crate::context::{Context, LONGEST_WAIT};
use crate::opening::{Opened, open};
use crate::reply::{Outcome, as_tool_error};
use crate::{repeats, tasks};

/// How long a call waits for a request that needs no approval.
const INITIAL_WAIT: Duration = Duration::from_secs(10);

/// The arguments of the status and cancel tools.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FollowUp {
    task_id: String,
    wait_seconds: Option<u64>,
}

pub(super) async fn call_tool(context: &Context) -> Outcome {
    let Context { shared, caller, request, .. } = context;
    let (name, input) = (request.text("name")?, request.arguments()?);
    let mut skills = shared.gate.offers();
    let skill = skills
        .find(|skill| skill.tool_name() == name && (skill.is_listed() || skill.is_open_to(caller)));
    let result = match (name, skill) {
        (STATUS_TOOL, _) => status(context, &input).await,
        (CANCEL_TOOL, _) => cancel(context, &input).await,
        (_, Some(skill)) => match open(context, &skill, &input, None, |_| ()).await {
            Ok(opened)
                if request.takes_tasks()
                    && !skill.is_read_only()
                    && (opened.message_id.is_new || !opened.task.status.state.is_terminal()) =>
            {
                return tasks::created(context, opened.task).await;
            }
            Ok(opened) => return wait_briefly(context, opened).await,
            Err(error) => Err(error),
        },
        (_, None) => return Err(RpcError::invalid_params("there is no such tool").into()),
    };
    result.or_else(as_tool_error)
}

async fn wait_briefly(
    context: &Context,
    Opened { task, history, message_id }: Opened<'_>,
) -> Outcome {
    let preface = match (message_id.is_new, task.status.state.is_terminal()) {
        (true, _) => String::new(),
        (_, false) => "You have asked for this already, and no second request was opened. ".into(),
        (_, true) => format!(
            "This is the outcome of your earlier, identical call, which was not run again. If \
             the user wants a second run, call {STATUS_TOOL} on this one first. "
        ),
    };
    let task = match context.wait(task, INITIAL_WAIT, TaskState::is_settled).await {
        Ok(task) => task,
        Err(error) => return as_tool_error(error),
    };
    if task.status.state.is_terminal() {
        history.mark_reported(message_id).await;
    } else if context.request.takes_tasks() {
        return tasks::created(context, task).await;
    }
    Ok(result::from_task(&task, context.shared.handle.url(), &preface))
}

async fn status(context: &Context, input: &Value) -> Result<Value, Error> {
    let FollowUp { task_id, wait_seconds } = json::from_value(input)?;
    let limit = wait_seconds.map_or(LONGEST_WAIT, Duration::from_secs).min(LONGEST_WAIT);
    let task = context.wait(context.task(&task_id).await?, limit, is_up_to_caller).await?;
    Ok(follow_up_result(context, &task).await)
}

async fn cancel(context: &Context, input: &Value) -> Result<Value, Error> {
    let FollowUp { task_id, .. } = json::from_value(input)?;
    Ok(follow_up_result(context, &context.cancel(&task_id).await?).await)
}

async fn follow_up_result(context: &Context, task: &Task) -> Value {
    if task.status.state.is_terminal() {
        repeats::forget(context.engine(), task).await;
    }
    result::from_task(task, context.shared.handle.url(), "")
}
