//! A task as a tool's result. Every tool's result has this one shape, since any call may have to
//! wait.

use countersign_gate::agent::{CANCEL_TOOL, STATUS_TOOL};
use countersign_gate::display::request_url;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Task, TaskState};
use rmcp::model::{CallToolResult, MetaObject};
use serde_json::{Value, json};

const RECEIPT: &str = "countersign/receipt";

pub(crate) fn schema() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "properties": {
            "taskId": text,
            "state": {
                "enum": [
                    "working", "auth-required", "input-required", "completed", "failed",
                    "rejected", "canceled",
                ],
            },
            "message": text,
            "consoleUrl": { "type": "string", "description": "Where an approver sees the request" },
            "reason": { "type": "string", "description": "A stable code for how it stands" },
            "ran": {
                "enum": ["yes", "no", "unknown"],
                "description": "Whether a request with no result reached its tool",
            },
            "result": { "description": "The skill's result, once the request has completed" },
        },
        "required": ["taskId", "state", "message", "consoleUrl"],
    })
}

/// Describes the task as it stands. `preface` goes at the start of the result's `message`.
pub(crate) fn from_task(task: &Task, gate_url: &str, preface: &str) -> CallToolResult {
    let status = &task.status;
    let link = request_url(gate_url, &task.id);
    let metadata = |name| {
        status
            .message
            .as_ref()
            .and_then(|message| message.metadata.get(name)?.as_str())
            .unwrap_or_default()
    };
    let plan =
        task.artifact("plan").and_then(|plan| plan.data()?["summary"].as_str()).unwrap_or_default();
    let text = match status.state {
        TaskState::AuthRequired => format!(
            "{plan}. Nothing has run. This waits for approval by {}, until {}, at {link}. Call \
             {STATUS_TOOL} to wait for the outcome.",
            metadata("waitingFor"),
            metadata("expiresAt")
        ),
        TaskState::InputRequired => {
            format!(
                "{} Here, that means: call {CANCEL_TOOL}, and then the tool again with corrected \
                 arguments.",
                status.text()
            )
        }
        TaskState::Completed if status.message.is_none() => format!("Done: {plan}."),
        state if state.is_terminal() => status.text(),
        _ => format!(
            "It is under way. {} Call {STATUS_TOOL} to wait for the outcome.",
            status.text()
        )
        .replace("  ", " "),
    };
    let state =
        if status.state == TaskState::Submitted { TaskState::Working } else { status.state };
    let mut content = json!({
        "taskId": task.id,
        "state": state.name(),
        "message": format!("{preface}{text}"),
        "consoleUrl": link,
    });
    let result = task.artifact("result").and_then(|result| result.data().cloned());
    for (name, value) in [
        ("reason", status.reason().map(Into::into)),
        ("ran", stated_ran(status).map(Into::into)),
        ("result", result),
    ] {
        if let Some(value) = value {
            content[name] = value;
        }
    }
    let has_failed = matches!(state, TaskState::Failed | TaskState::Rejected);
    // A model has no use for the receipt, so it goes in `_meta` and not in the content.
    let receipt = task
        .artifact("receipt")
        .and_then(|receipt| receipt.data().cloned())
        .map(|receipt| MetaObject([(RECEIPT.into(), receipt)].into_iter().collect()));
    if has_failed {
        CallToolResult::structured_error(content)
    } else {
        CallToolResult::structured(content)
    }
    .with_meta(receipt)
}
