//! A task as a tool's result. Every tool's result has this one shape, since any call may have to
//! wait.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_gate::agent::{CANCEL_TOOL, STATUS_TOOL};
use countersign_gate::display::request_url;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Content, Part, Task, TaskState};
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
pub(crate) fn from_task(task: &Task, gate_url: &str, preface: &str) -> Value {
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
    let first = task.artifact("result").and_then(|result| result.parts.first());
    let result = first.and_then(|part| part.as_data().cloned().or(part.as_text().map(Into::into)));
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
    // Base64 in text would only fill a model's context, so each file is a block of its own.
    let mut in_text = content.clone();
    let blocks = in_text.pointer_mut("/result/content").and_then(Value::as_array_mut);
    blocks.into_iter().flatten().for_each(leave_out_file);
    let files = task.artifact("result").into_iter().flat_map(|result| &result.parts);
    let text = json!({ "type": "text", "text": in_text.to_string() });
    let blocks: Vec<_> = [text].into_iter().chain(files.enumerate().filter_map(block_of)).collect();
    let mut result = json!({ "content": blocks, "isError": has_failed });
    result["structuredContent"] = content;
    // A model has no use for the receipt, so it goes in `_meta` and not in the content.
    if let Some(receipt) = task.artifact("receipt").and_then(|receipt| receipt.data()) {
        result["_meta"] = json!({ RECEIPT: receipt });
    }
    result
}

fn leave_out_file(block: &mut Value) {
    let is_media = matches!(block["type"].as_str(), Some("image" | "audio"));
    if let Some(encoded) = block.pointer_mut(if is_media { "/data" } else { "/resource/blob" }) {
        *encoded = "[in a block of its own]".into();
    }
}

/// The content block for the part at this place in a result, if that is a file.
fn block_of((place, part): (usize, &Part)) -> Option<Value> {
    let Content::Raw(bytes) = &part.content else { return None };
    let (data, media_type) = (BASE64_STANDARD.encode(bytes), part.media_type_or_default());
    Some(match media_type.split('/').next() {
        Some(kind @ ("image" | "audio")) => {
            json!({ "type": kind, "data": data, "mimeType": media_type })
        }
        _ => {
            let uri = format!("countersign:part/{place}");
            let resource = json!({ "uri": uri, "mimeType": media_type, "blob": data });
            json!({ "type": "resource", "resource": resource })
        }
    })
}
