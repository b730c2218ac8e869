//! What a call at `/mcp/NAME` is answered with: the server's own answer if there is one, and
//! otherwise an error that says how the request stands.

use countersign_backend::RpcError;
use countersign_gate::display::{SEND_A_CORRECTION, request_url};
use countersign_gate::evidence::receipt::stated_ran;
use countersign_gate::proxy::Answer;
use countersign_protocol::{Task, TaskState};
use serde_json::{Value, json};

use crate::context::Context;
use crate::reply::{Outcome, tool_error};

/// The key, in the `_meta` of the gate's own tool errors, of what a program needs to know of one.
const TASK: &str = "countersign/task";

pub(super) fn no_resource() -> RpcError {
    RpcError::new(RpcError::NO_RESOURCE, "there is no such resource")
}

pub(super) fn of_document(answer: Answer) -> Outcome {
    of_answer(answer, false)
}

/// Only a tool has a result for errors.
pub(super) fn of_answer(answer: Answer, is_tool: bool) -> Outcome {
    match answer {
        Answer::Result(Value::Object(mut result)) => {
            result.retain(|name, _| is_tool || name != "content");
            Ok(result.into())
        }
        Answer::Result(_) => Err(RpcError::internal("the server's result is not an object").into()),
        Answer::Error(error) => Err(error.into()),
        Answer::Problem(text) if is_tool => Ok(tool_error(text)),
        Answer::Problem(text) => Err(RpcError::internal(text).into()),
    }
}

/// For a task that has ended, or that an approver has sent back.
pub(super) fn of_task(context: &Context, task: &Task, is_tool: bool) -> Outcome {
    let text = match (task.status.state, Answer::of_task(task)) {
        (TaskState::Canceled, _) => "The request was canceled. Nothing ran.".into(),
        (TaskState::InputRequired, _) => {
            let said = task.status.text();
            let note = said.strip_suffix(SEND_A_CORRECTION).unwrap_or(&said).trim_end();
            format!("{note} Nothing ran. Make the call again with corrected arguments.")
        }
        (_, Answer::Problem(text)) => text,
        (_, own) => return of_answer(own, is_tool),
    };
    let implied = match task.status.state {
        TaskState::Completed => "yes",
        TaskState::Canceled | TaskState::InputRequired | TaskState::Rejected => "no",
        _ => "unknown",
    };
    problem(context, task, text, stated_ran(&task.status).unwrap_or(implied), is_tool)
}

/// For a task that has outlasted its call's wait.
pub(super) fn of_open_task(
    context: &Context,
    task: &Task,
    has_begun: bool,
    is_tool: bool,
) -> Outcome {
    let link = request_url(context.shared.handle.url(), &task.id);
    let metadata = task.status.message.as_ref().map(|message| &message.metadata);
    let seats = metadata.and_then(|metadata| metadata.get("waitingFor")?.as_str());
    let how_it_stands = match seats.filter(|_| task.status.state == TaskState::AuthRequired) {
        _ if has_begun => format!("The call has begun, and has not ended yet. See {link}"),
        Some(seats) => format!("Nothing has run. This waits for approval by {seats}, at {link}"),
        None => format!("Nothing has run. The gate is still checking this request. See {link}"),
    };
    let text = format!(
        "{how_it_stands}\nMake the same call again, with the same arguments, to wait for its \
         result. That opens no second request, until an hour after this one has ended."
    );
    problem(context, task, text, if has_begun { "unknown" } else { "no" }, is_tool)
}

fn problem(context: &Context, task: &Task, text: String, ran: &str, is_tool: bool) -> Outcome {
    let details = json!({
        "taskId": task.id,
        "state": task.status.state.name(),
        "reason": task.status.reason(),
        "ran": ran,
        "consoleUrl": request_url(context.shared.handle.url(), &task.id),
    });
    if !is_tool {
        return Err(RpcError { data: details, ..RpcError::internal(text) }.into());
    }
    let mut result = tool_error(text);
    result["_meta"] = json!({ TASK: details });
    Ok(result)
}
