//! A call that needs approval, from a client that knows nothing of the gate.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{call, standing, text};
use crate::support::{Gate, Guest, Workshop, eventually, needing};

/// Makes a call in the background, and waits until it waits for approval.
async fn ask(gate: &Gate, guest: &Guest, params: Value) -> (String, JoinHandle<Value>) {
    let guest = guest.clone();
    let answer = tokio::spawn(async move { guest.rpc("tools/call", params).await });
    (gate.waiting_request().await, answer)
}

async fn is_waited_for(gate: &Gate, task_id: &str) -> bool {
    !gate.client("monitor").await.get_task(task_id).await.unwrap().status.state.is_terminal()
}

#[tokio::test]
async fn an_approval_in_time_gives_the_tools_own_answer_and_an_equal_call_is_then_new() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let image = json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0K" });
    let result =
        json!({ "content": [image], "structuredContent": { "n": 1 }, "_meta": { "a": 1 } });
    let failed = json!({ "content": [], "structuredContent": { "code": "FULL" }, "isError": true });
    let error = json!({ "code": -32000, "message": "no", "data": { "why": 1 } });
    for (member, own) in
        [("result", &result), ("result", &result), ("result", &failed), ("error", &error)]
    {
        let mut params = call("write", json!({ member: own }));
        params["_meta"]["countersign/reason"] = "The page is wrong".into();
        let (task_id, answer) = ask(&gate, &guest, params).await;
        let (_, shown) = gate.api("oncall", &format!("/{task_id}"), None).await;
        assert_eq!(shown["claims"]["reason"], "The page is wrong");
        gate.decide(&task_id, "approve").await;
        assert_eq!(answer.await.unwrap()[member], *own);
    }
    assert_eq!(shop.calls(), 4);
}

#[tokio::test]
async fn a_denial_and_a_return_are_tool_errors_that_say_so() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let guest = Guest::stateless(&gate, "monitor");
    for (decision, reason) in
        [("deny", "APPROVAL_DENIED"), ("return", "RETURNED"), ("deny", "APPROVAL_DENIED")]
    {
        let (task_id, answer) = ask(&gate, &guest, call("write", json!({}))).await;
        gate.decide(&task_id, decision).await;
        let result = answer.await.unwrap()["result"].take();
        assert_eq!(standing(&result), (reason, "no"));
        assert!(text(&result).contains("Not so. Nothing ran"), "{result}");
        assert!(!is_waited_for(&gate, &task_id).await);
    }
    assert_eq!(shop.calls(), 0);
}

#[tokio::test]
async fn after_45_seconds_the_caller_is_told_the_truth_and_the_same_call_rejoins() {
    let shop = Workshop::start().await;
    let policy = format!(
        "{} when {{ context.input has risky }};\n\
         permit (principal, action, resource) unless {{ context.input has risky }};",
        needing("sre").trim_end().trim_end_matches(';')
    );
    let mut gate = Gate::with_policy(&shop.exposed(""), &policy).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let (risky, slow) = (json!({ "risky": true }), json!({ "hold": true }));
    let (waiting, begun) =
        tokio::join!(guest.call("write", risky.clone()), guest.call("write", slow.clone()));
    assert_eq!(
        (standing(&waiting), standing(&begun)),
        (("APPROVAL_REQUIRED", "no"), ("", "unknown"))
    );
    let task_id = gate.waiting_request().await;
    assert!(text(&waiting).starts_with("Nothing has run") && text(&waiting).contains(&task_id));
    assert!(text(&begun).starts_with("The call has begun"), "{begun}");

    // Both end while nobody waits, and the gate is then killed.
    shop.release();
    gate.decide(&task_id, "approve").await;
    eventually("both have ended", async || gate.audited("ending").await.len() == 2).await;
    gate.restart().await;
    let guest = Guest::stateless(&gate, "monitor");
    for arguments in [risky, slow] {
        let mut params = call("write", arguments);
        params["_meta"]["countersign/reason"] = "Another reason changes nothing".into();
        assert_eq!(text(&guest.rpc("tools/call", params).await["result"]), "done");
    }
    assert_eq!(shop.calls(), 2);
}

#[tokio::test]
async fn a_cancel_withdraws_a_waiting_request_in_either_revision() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    // A result that is handed over deletes a record, which changes the versions of later ones.
    let (done_id, done) = ask(&gate, &guest, call("write", json!({ "n": 1 }))).await;
    gate.decide(&done_id, "deny").await;
    done.await.unwrap();

    let (id, request) = guest.request("tools/call", call("write", json!({})));
    let _answer = tokio::spawn(request.send());
    let task_id = gate.waiting_request().await;
    guest.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": id } })).await;
    eventually("it is withdrawn", async || !is_waited_for(&gate, &task_id).await).await;

    let (next_id, answer) =
        ask(&gate, &Guest::stateless(&gate, "monitor"), call("write", json!({ "n": 2 }))).await;
    // The request is in the inbox a moment before its call begins to wait for it.
    sleep(Duration::from_secs(1)).await;
    answer.abort();
    eventually("it is withdrawn", async || !is_waited_for(&gate, &next_id).await).await;
    assert_eq!(shop.calls(), 0);
}

#[tokio::test]
async fn a_stateless_client_that_calls_again_after_a_broken_stream_keeps_its_request() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let guest = Guest::stateless(&gate, "monitor");
    let (task_id, first) = ask(&gate, &guest, call("write", json!({}))).await;
    first.abort();
    let (_, again) = ask(&gate, &guest, call("write", json!({}))).await;
    sleep(Duration::from_secs(7)).await;
    gate.decide(&task_id, "approve").await;
    assert_eq!((text(&again.await.unwrap()["result"]), shop.calls()), ("done", 1));
}

#[tokio::test]
async fn a_resource_that_needs_approval_waits_for_it_too() {
    let shop = Workshop::start().await;
    let gate = Gate::with_policy(&shop.exposed(""), &needing("sre")).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let (read, ()) =
        tokio::join!(guest.rpc("resources/read", json!({ "uri": "doc:///open" })), async {
            gate.decide(&gate.waiting_request().await, "approve").await
        });
    assert_eq!(read["result"], json!({ "contents": [{ "uri": "doc:///open", "text": "words" }] }));
}

#[tokio::test]
async fn a_reason_reaches_the_approver_from_the_gates_own_tools_too() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.table("[skills.write]\nmcp = 'shop'\ntool = 'write'")).await;
    let mut guest = Guest::stateless(&gate, "monitor");
    guest.url = format!("{}/mcp", gate.url);
    let mut params = call("write", json!({}));
    params["_meta"]["countersign/reason"] = "The page is wrong".into();
    let (task_id, _answer) = ask(&gate, &guest, params).await;
    let (_, shown) = gate.api("oncall", &format!("/{task_id}"), None).await;
    assert_eq!(shown["claims"]["reason"], "The page is wrong");
}
