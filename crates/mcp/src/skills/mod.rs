//! `/mcp`: each configured skill as a tool, whose result describes its task.
//!
//! `tools` describes the tools, `call` carries one out, and `result` turns its task into its
//! result.

mod call;
mod result;
mod tools;

use countersign_backend::RpcError;
use countersign_backend::mcp::wire;
use serde_json::json;

use crate::context::Context;
use crate::reply::{Outcome, greeting};
use crate::tasks;

pub(crate) async fn serve(context: &Context) -> Outcome {
    let Context { shared, caller, request, .. } = context;
    Ok(match &*request.method {
        method @ ("initialize" | "server/discover") => {
            let (capabilities, instructions) = (json!({ "tools": {} }), tools::INSTRUCTIONS.into());
            greeting(method, &request.params, wire::implementation(), capabilities, instructions)
        }
        "ping" => json!({}),
        "tools/list" => json!({ "tools": tools::list(&shared.gate, caller) }),
        "tools/call" => call::call_tool(context).await?,
        "tasks/get" | "tasks/update" | "tasks/cancel" => {
            tasks::serve(context, |task| Ok(result::from_task(task, shared.handle.url(), "")))
                .await?
        }
        // Some clients ask for these whatever a server says that it has.
        "resources/list" => json!({ "resources": [] }),
        "resources/templates/list" => json!({ "resourceTemplates": [] }),
        "prompts/list" => json!({ "prompts": [] }),
        "completion/complete" => json!({ "completion": { "values": [] } }),
        _ => return Err(RpcError::no_method().into()),
    })
}
