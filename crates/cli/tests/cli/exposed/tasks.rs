//! The MCP Tasks extension, at `/mcp/NAME` and at `/mcp`.

use serde_json::{Value, json};

use super::{call, standing, text};
use crate::support::{ALLOW_ALL, Gate, Guest, Workshop, eventually, tool};

/// Polls a task until it is no longer working.
pub async fn settled(guest: &Guest, handle: &Value) -> Value {
    let mut task = Value::Null;
    eventually("the task has news", async || {
        task = guest.rpc("tasks/get", json!({ "taskId": handle["taskId"] })).await["result"].take();
        task["status"] != "working"
    })
    .await;
    task
}

#[tokio::test]
async fn a_handle_comes_at_once_outlasts_kill_9_and_is_its_callers_alone() {
    let shop = Workshop::start().await;
    shop.state.lock().tools.push(tool("save"));
    let mut gate = Gate::configure(&shop.exposed("[skills.keep]\nmcp = 'shop'\ntool = 'save'"));
    gate.pin_port().await;
    for (path, tool, pointer) in
        [("/mcp/shop", "write", ""), ("/mcp", "keep", "/structuredContent/result")]
    {
        let at_path = |mut guest: Guest| {
            guest.url = format!("{}{path}", gate.url);
            guest
        };
        let guests = [
            Guest::with_tasks(&gate, "monitor"),
            Guest::with_tasks(&gate, "assistant"),
            Guest::stateless(&gate, "monitor"),
        ];
        let [guest, other, plain] = guests.map(at_path);
        let greeting = guest.rpc("server/discover", json!({})).await;
        assert!(
            greeting["result"]["capabilities"]["extensions"]["io.modelcontextprotocol/tasks"]
                .is_object()
        );
        let handle = guest.call(tool, json!({})).await;
        assert_eq!((&handle["resultType"], &handle["status"]), (&json!("task"), &json!("working")));
        assert_eq!(guest.call(tool, json!({})).await["taskId"], handle["taskId"]);
        let id = json!({ "taskId": handle["taskId"] });
        assert_eq!(other.rpc("tasks/get", id.clone()).await["error"]["code"], -32602);
        assert_eq!(other.rpc("tasks/cancel", id.clone()).await["error"]["code"], -32602);
        assert_eq!(plain.rpc("tasks/get", id).await["error"]["code"], -32021);

        let task_id = gate.waiting_request().await;
        gate.restart().await;
        gate.decide(&task_id, "approve").await;
        let done = settled(&guest, &handle).await;
        assert_eq!(
            (&done["status"], &done["createdAt"]),
            (&json!("completed"), &handle["createdAt"])
        );
        assert_eq!(text(done["result"].pointer(pointer).unwrap()), "done");

        let next = guest.call(tool, json!({})).await;
        guest.rpc("tasks/cancel", json!({ "taskId": next["taskId"] })).await;
        assert_eq!(settled(&guest, &next).await["status"], "cancelled");
    }
    assert_eq!(shop.calls(), 2);
}

#[tokio::test]
async fn only_a_servers_own_json_rpc_error_fails_a_task_and_a_read_needs_none() {
    let shop = Workshop::start().await;
    let policy =
        format!("{ALLOW_ALL}forbid (principal, action, resource) when {{ context.input has no }};");
    let gate = Gate::with_policy(&shop.exposed(""), &policy).await;
    let guest = Guest::with_tasks(&gate, "monitor");
    assert_eq!(text(&guest.call("look", json!({})).await), "done");
    let error = json!({ "code": -32000, "message": "broken" });
    let failed = settled(&guest, &guest.call("write", json!({ "error": error })).await).await;
    assert_eq!((&failed["status"], &failed["error"]), (&json!("failed"), &error));
    let denied = settled(&guest, &guest.call("write", json!({ "no": 1 })).await).await;
    assert_eq!(
        (&denied["status"], standing(&denied["result"])),
        (&json!("completed"), ("POLICY_DENIED", "no"))
    );
}

#[tokio::test]
async fn a_question_is_answered_through_the_task() {
    let shop = Workshop::start().await;
    let gate = Gate::with_policy(&shop.exposed("relay = ['elicitation']"), ALLOW_ALL).await;
    let guest = Guest::with_tasks(&gate, "monitor");
    let handle = guest
        .rpc("tools/call", call("write", json!({ "ask": "elicitation/create" })))
        .await["result"]
        .take();
    let asked = settled(&guest, &handle).await;
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let responses =
        json!({ "taskId": handle["taskId"], "inputResponses": { key: { "action": "accept" } } });
    guest.rpc("tasks/update", responses).await;
    let done = settled(&guest, &handle).await;
    assert_eq!(done["result"]["structuredContent"]["result"]["action"], "accept");
}
