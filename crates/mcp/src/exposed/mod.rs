//! `/mcp/NAME`: an exposed server as it is, but for the gate's rules.
//!
//! `call` has the calls of tools, resources and prompts. `attend` passes on what happens during
//! one, and `result` makes its answer. `watch` has subscriptions, and the streams of changes.

mod attend;
mod call;
mod result;
mod watch;

use std::sync::Arc;

use countersign_backend::mcp::{Greeting, Query, wire};
use countersign_backend::{CallContext, RpcError};
use countersign_gate::proxy::{Document, ExposedServer};
use serde_json::{Value, json};

pub(crate) use self::attend::cancel;
pub(crate) use self::watch::stream_changes;
use crate::context::Context;
use crate::reply::{Outcome, greeting};
use crate::session::severity;
use crate::tasks;

pub(crate) async fn serve(context: Arc<Context>, server: &ExposedServer) -> Outcome {
    let Context { caller, request, .. } = &*context;
    let (method, has_session) = (&*request.method, !request.is_stateless);
    if let Some(query) = Query::ALL.into_iter().find(|query| query.method() == method) {
        let mut params = request.params.clone();
        params.as_object_mut().map(|params| params.remove("_meta"));
        let call = CallContext { caller: Some(call::who(caller)), ..CallContext::default() };
        return result::of_document(server.query(caller, query, params, &call).await);
    }
    match method {
        "initialize" | "server/discover" => Ok(greet(&context, server).await),
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({ "tools": server.tools(caller).await })),
        "tools/call" => call::tool(&context, server).await,
        "resources/read" => call::document(&context, server, Document::Resource).await,
        "prompts/get" => call::document(&context, server, Document::Prompt).await,
        "logging/setLevel" if has_session => set_level(&context, server).await,
        "resources/subscribe" if has_session => watch::subscribe(&context, server).await,
        "resources/unsubscribe" if has_session => watch::unsubscribe(&context, server).await,
        "subscriptions/listen" if !has_session => stream_changes(&context, server).await,
        "tasks/get" | "tasks/update" | "tasks/cancel" => {
            tasks::serve(&context, |task| result::of_task(&context, task, true)).await
        }
        _ => Err(RpcError::no_method().into()),
    }
}

/// The server's own greeting, with only the capabilities that pass through the gate.
async fn greet(Context { caller, request, .. }: &Context, server: &ExposedServer) -> Value {
    let Greeting { server_info, capabilities: all, instructions, .. } =
        server.greeting(caller).await.unwrap_or_default();
    let passed = ["resources", "prompts", "logging", "completions"].into_iter();
    let mut capabilities: Value =
        passed.filter(|name| all[name].is_object()).map(|name| (name, all[name].clone())).collect();
    // A reload of the policy can change them too.
    capabilities["tools"] = json!({ "listChanged": true });
    let is_named = server_info["name"].is_string() && server_info["version"].is_string();
    let mut stand_in = wire::implementation();
    stand_in["name"] = server.name().into();
    let server_info = if is_named { server_info } else { stand_in };
    greeting(&request.method, &request.params, server_info, capabilities, instructions)
}

async fn set_level(context: &Context, server: &ExposedServer) -> Outcome {
    let level = &context.request.params["level"];
    severity(level)
        .ok_or_else(|| RpcError::invalid_params("`level` is not one of MCP's levels"))?;
    if !server.is_open_to(&context.caller) {
        return Ok(json!({}));
    }
    let session = context.session(server.name());
    session.change(|set| std::mem::replace(&mut set.level, level.clone()) != *level).await?;
    server.enable_logs(&context.caller).await;
    Ok(json!({}))
}
