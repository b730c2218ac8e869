//! Reads that open no task, and what they and changes cost the server.

use serde_json::json;

use super::{call, standing, text};
use crate::support::{ALLOW_ALL, Chat, Gate, Guest, Workshop, tool};

const SECRET: &str = "marker-credential-of-the-gate";

#[tokio::test]
async fn a_read_opens_no_task_and_leaves_one_audit_record_and_no_call_lists_tools() {
    let shop = Workshop::start().await;
    let skill = "[skills.peek]\nmcp = 'shop'\ntool = 'look_here'\nread_only = true";
    shop.state.lock().tools.push(tool("look_here"));
    let mut gate = Gate::start(&shop.exposed(skill)).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let result =
        json!({ "content": [], "structuredContent": { "n": 1 }, "_meta": { "a": 1 }, "more": 2 });
    assert_eq!(guest.call("look", json!({ "result": result })).await, result);
    let read = guest.rpc("resources/read", json!({ "uri": "doc:///open" })).await;
    assert_eq!(read["result"], json!({ "contents": [{ "uri": "doc:///open", "text": "words" }] }));
    let tasks = gate.client("monitor").await.list_tasks(Default::default()).await.unwrap();
    assert_eq!(tasks.total_size, 0);

    assert_eq!(Chat::new(&gate, "monitor").call("peek", json!({})).await["state"], "completed");
    gate.approve_and_wait(&gate.ask(json!({ "skill": "shop.write" })).await).await;
    assert_eq!((shop.calls(), shop.received("tools/list").len()), (3, 1));

    gate.kill().await;
    let mut records = gate.audited("read").await;
    records.sort_by_key(|record| record["details"]["skill"].to_string());
    let [look, resource] = &records[..] else { panic!("{records:?}") };
    assert_eq!((&look["by"], &look["details"]["skill"]), (&json!("monitor"), &json!("shop.look")));
    assert_eq!(resource["details"]["target"], "doc:///open");
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

#[tokio::test]
async fn no_result_leaves_while_its_audit_record_cannot_be_written() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    gate.execute_sql(
        "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'full'); END",
    );
    let result = Guest::stateless(&gate, "monitor").call("look", json!({})).await;
    assert!(result["isError"] == true && text(&result) != "done", "{result}");
}

#[tokio::test]
async fn masks_and_artifact_checks_apply_to_a_read() {
    let shop = Workshop::start().await;
    shop.state.lock().tools.push(tool("look_up"));
    let more = "token = { file = 'shop.token' }\n\
                [skills.user]\nmcp = 'shop'\ntool = 'look_up'\nread_only = true\n\
                secret_results = ['pin']\n\
                [artifacts]\nmedia_types = ['image/png']";
    let mut gate = Gate::configure(&shop.exposed(more));
    gate.write("shop.token", SECRET);
    gate.restart().await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let giving =
        async |tool, block| guest.call(tool, json!({ "result": { "content": [block] } })).await;

    assert_eq!(text(&giving("look", json!({ "type": "text", "text": SECRET })).await), "[hidden]");
    let error = json!({ "error": { "code": 7, "message": SECRET, "data": [SECRET] } });
    let answer = guest.rpc("tools/call", call("look", error)).await;
    assert_eq!(answer["error"], json!({ "code": 7, "message": "[hidden]", "data": ["[hidden]"] }));
    let user =
        giving("look_up", json!({ "type": "text", "text": r#"{"name":"ann","pin":"4711"}"# }))
            .await;
    assert_eq!(text(&user), r#"{"name":"ann","pin":"[hidden]"}"#);

    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, SECRET);
    for (media_type, data, why) in
        [("image/gif", "R0lG", "not allowed"), ("image/png", &*encoded, "holds a secret")]
    {
        let result =
            giving("look", json!({ "type": "image", "mimeType": media_type, "data": data })).await;
        assert!(text(&result).contains("withheld") && text(&result).contains(why), "{result}");
    }
}

#[tokio::test]
async fn a_read_is_judged_by_a_numbers_value_and_has_the_limits_of_any_request() {
    let shop = Workshop::start().await;
    let forbid = "forbid (principal, action, resource) when { context.input.id == 42 };";
    let gate = Gate::with_policy(&shop.exposed(""), &format!("{ALLOW_ALL}{forbid}")).await;
    let guest = Guest::stateless(&gate, "monitor");
    assert_eq!(text(&guest.call("look", json!({ "id": 41.0 })).await), "done");
    assert_eq!(standing(&guest.call("look", json!({ "id": 42.0 })).await), ("POLICY_DENIED", "no"));
    for (id, why) in [(json!(1u64 << 60), "2^53"), (json!(" ".repeat(1 << 20)), "larger")] {
        assert!(text(&guest.call("look", json!({ "id": id })).await).contains(why), "{why}");
    }
    assert_eq!(shop.calls(), 1);
}

#[tokio::test]
async fn a_read_that_a_guard_counts_is_a_task() {
    let shop = Workshop::start().await;
    let guard = "[guards.few]\nskills = ['shop.*']\nmax_changes = 1\nwindow = '1h'";
    let gate = Gate::with_policy(&shop.exposed(guard), ALLOW_ALL).await;
    let guest = Guest::stateless(&gate, "monitor");
    assert_eq!(text(&guest.call("look", json!({})).await), "done");
    assert_eq!(standing(&guest.call("look", json!({})).await), ("BUDGET_EXCEEDED", "no"));
}

#[tokio::test]
async fn a_result_is_put_in_the_clients_own_revision() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let list = json!({ "result": { "content": [], "structuredContent": [1, 2] } });
    assert_eq!(
        Guest::stateless(&gate, "monitor").call("look", list.clone()).await,
        json!({ "content": [], "structuredContent": [1, 2], "resultType": "complete" })
    );
    assert_eq!(
        Guest::with_session(&gate, "monitor").await.call("look", list).await,
        json!({ "content": [{ "type": "text", "text": "[1,2]" }] })
    );
}
