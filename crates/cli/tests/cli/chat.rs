//! The `/mcp` endpoint, with a minimal client of our own. `real/chat.rs` uses the official clients.

use std::pin::pin;
use std::time::Duration;

use countersign_protocol::Task;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use crate::support::{
    ALLOW_ALL, Browser, Chat, Gate, Mode, PROGRAM, Provider, Tools, digest, http,
};

fn set(value: i32) -> Value {
    json!({ "key": "a", "value": value })
}

async fn task(gate: &Gate, report: &Value) -> Task {
    gate.client("monitor").await.get_task(report["taskId"].as_str().unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_caller_sees_its_own_skills_with_the_operators_hints_and_no_way_to_vote() {
    let tools = Tools::start().await;
    let more = "[skills.\"kv.wipe\"]\n\
                mcp = \"kv\"\n\
                tool = \"wipe\"\n\
                [skills.\"kv.get\"]\n\
                mcp = \"kv\"\n\
                tool = \"get\"\n\
                read_only = true\n\
                listed = false";
    let gate = Gate::start(&tools.config(more)).await;
    let listed = async |identity| {
        let listed = Chat::new(&gate, identity).rpc("tools/list", json!({})).await;
        let tools = listed["result"]["tools"].as_array().unwrap().iter();
        tools
            .map(|tool| {
                format!(
                    "{} {}",
                    tool["name"].as_str().unwrap(),
                    tool["annotations"]["readOnlyHint"]
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        listed("lead").await,
        ["kv_get true", "kv_set false", "kv_wipe false", "task_status true", "task_cancel false"]
    );
    assert_eq!(listed("oncall").await, ["task_status true", "task_cancel false"]);

    let call = |tool| {
        Chat::new(&gate, "oncall")
            .request("tools/call", json!({ "name": tool, "arguments": set(1) }))
            .send()
    };
    assert_eq!(call("kv_set").await.unwrap().status(), 403);
    assert!(
        gate.operate(&["audit", "list", "--kind", "refusal"])
            .await
            .stdout
            .contains("oncall was refused")
    );
    assert_eq!(
        call("kv_get").await.unwrap().text().await.unwrap(),
        call("absent").await.unwrap().text().await.unwrap()
    );
}

#[tokio::test]
async fn each_revision_with_a_handshake_is_answered_in_kind() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    for version in ["2025-06-18", "2025-11-25"] {
        let hello = json!({
            "protocolVersion": version,
            "capabilities": {},
            "clientInfo": { "name": "test", "version": "1" },
        });
        let mut request = Chat::new(&gate, "monitor").request("initialize", hello).build().unwrap();
        request.headers_mut().remove("mcp-protocol-version");
        let answer: Value = http().execute(request).await.unwrap().json().await.unwrap();
        assert_eq!(answer["result"]["protocolVersion"], version);
    }
}

#[tokio::test]
async fn a_call_that_needs_approval_returns_at_once_and_is_one_task_however_often_it_comes() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let chat = Chat::new(&gate, "monitor");
    let reports = join_all((0..8).map(|_| chat.call("kv_set", set(1)))).await;
    let first = &reports[0];
    for report in &reports {
        assert!(
            report["taskId"] == first["taskId"] && report["state"] == "auth-required",
            "{reports:?}"
        );
    }
    assert_eq!(
        first["consoleUrl"],
        format!("{}/console/requests/{}", gate.url, first["taskId"].as_str().unwrap())
    );
    let status =
        chat.call("task_status", json!({ "taskId": first["taskId"], "waitSeconds": 0 })).await;
    assert_eq!(status["state"], "auth-required");
    let theirs = Chat::new(&gate, "assistant");
    let hidden = theirs.result("task_status", json!({ "taskId": first["taskId"] })).await;
    assert_eq!(hidden["content"][0]["text"], "There is no such task.");
    assert_ne!(theirs.call("kv_set", set(1)).await["taskId"], first["taskId"]);

    gate.restart().await;
    let (chat, waiting) = (Chat::new(&gate, "monitor"), task(&gate, first).await);
    assert_eq!(
        chat.call("kv_set", json!({ "value": 1, "key": "a" })).await["taskId"],
        first["taskId"]
    );
    let mut status = pin!(chat.result("task_status", json!({ "taskId": waiting.id })));
    assert!(timeout(Duration::from_millis(300), &mut status).await.is_err(), "it waits for a vote");
    let voted = gate.vote("oncall", "approve", &waiting).await;
    let done = status.await;
    assert_eq!(
        (voted, &done["structuredContent"]["result"], tools.calls().len()),
        (Ok(()), &json!({ "stored": "a" }), 1)
    );
    assert_eq!(gate.receipt(&waiting).await["requester"], "monitor");
    assert!(done["_meta"]["countersign/receipt"]["jws"].is_string());

    let next = chat.call("kv_set", set(1)).await;
    assert_ne!(next["taskId"], first["taskId"], "the first has been heard to end");
    assert_eq!(
        chat.call("task_cancel", json!({ "taskId": next["taskId"] })).await["state"],
        "canceled"
    );
}

#[tokio::test]
async fn a_call_sent_again_after_its_answer_was_lost_does_not_run_twice() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), ALLOW_ALL).await;
    let chat = Chat::new(&gate, "monitor");
    tools.set_mode(Mode::WritesAndHangs);
    tokio::select! {
        _ = chat.call("kv_set", set(1)) => panic!("the tool has not answered"),
        () = tools.wait_for_calls(1) => tools.set_mode(Mode::Works),
    }
    let (heard, again) = (chat.call("kv_set", set(1)).await, chat.call("kv_set", set(1)).await);
    assert_eq!(
        (&heard["state"], &again["taskId"], tools.calls().len()),
        (&json!("completed"), &heard["taskId"], 1)
    );
    assert!(again["message"].as_str().unwrap().contains("was not run again"));

    // Setting an earlier value again, after another change, is a new request and not a retry.
    for value in [2, 1] {
        chat.call("kv_set", set(value)).await;
    }
    assert_eq!((&tools.values.lock()["a"], tools.calls().len()), (&json!(1), 3));
}

#[tokio::test]
async fn a_read_is_made_anew_each_time_and_a_denial_is_an_error() {
    let tools = Tools::start().await;
    let gate = Gate::start(
        &tools.config("[skills.\"kv.get\"]\nmcp = \"kv\"\ntool = \"get\"\nread_only = true"),
    )
    .await;
    let chat = Chat::new(&gate, "monitor");
    for value in [1, 2] {
        tools.values.lock().insert("a".into(), value.into());
        let read = chat.call("kv_get", json!({ "key": "a" })).await;
        assert_eq!(read["result"]["structuredContent"]["value"], value);
    }
    let waiting = task(&gate, &chat.call("kv_set", set(1)).await).await;
    gate.vote("oncall", "deny", &waiting).await.unwrap();
    let denied = chat.result("task_status", json!({ "taskId": waiting.id })).await;
    assert_eq!(
        (&denied["isError"], &denied["structuredContent"]["reason"]),
        (&json!(true), &json!("APPROVAL_DENIED"))
    );
}

#[tokio::test]
async fn bad_arguments_bodies_and_origins_are_refused_with_no_task() {
    let gate = Gate::start(&Tools::start().await.config("[limits]\nmax_bytes = 4096")).await;
    let chat = Chat::new(&gate, "monitor");
    let wrong = chat.result("kv_set", json!({ "key": 1 })).await;
    assert!(
        wrong["isError"] == true
            && wrong["content"][0]["text"].as_str().unwrap().contains("\"value\" is a required"),
        "{wrong}"
    );
    let call = |value: Value| {
        chat.request(
            "tools/call",
            json!({ "name": "kv_set", "arguments": { "key": "a", "value": value } }),
        )
    };
    for (request, status) in [
        (call("x".repeat(5000).into()), 413),
        (call((0..80).fold(json!(1), |inner, _| json!([inner]))), 413),
        (call(1.into()).header("origin", "https://elsewhere.example"), 403),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(
        gate.client("monitor").await.list_tasks(Default::default()).await.unwrap().total_size,
        0
    );
}

/// The identity provider is a stand-in.
#[tokio::test]
async fn a_token_for_mcp_works_nowhere_else_and_no_other_works_there() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let gate = Gate::start(&format!("{}{}", tools.config(""), provider.config())).await;
    let (resource, waiting) = (format!("{}/mcp", gate.url), gate.ask(Tools::request("b", 1)).await);
    let with = |audience: Value| Chat {
        url: resource.clone(),
        token: provider.token("ann", json!({ "aud": audience })),
    };

    let refused = with("gate".into()).request("tools/list", json!({})).send().await.unwrap();
    let pointer =
        refused.headers()["www-authenticate"].to_str().unwrap().split('"').nth(1).unwrap();
    let metadata: Value = http().get(pointer).send().await.unwrap().json().await.unwrap();
    assert_eq!(
        (
            refused.status().as_u16(),
            &metadata["resource"],
            &metadata["authorization_servers"],
            &metadata["scopes_supported"]
        ),
        (401, &json!(resource), &json!([provider.url]), &json!(["skill:kv.set"]))
    );
    for chat in [with(json!(resource)), with(json!(["gate", resource]))] {
        assert_eq!(chat.call("kv_set", set(1)).await["state"], "auth-required");
        let ballot = json!({ "decision": "approve", "digest": digest(&waiting) });
        let vote = http()
            .post(format!("{}/api/approvals/{}/decision", gate.url, waiting.id))
            .bearer_auth(&chat.token)
            .json(&ballot);
        assert_eq!(vote.send().await.unwrap().status(), 401);
        assert_eq!(Browser::login(&gate, &chat.token, "").send().await.unwrap().status(), 401);
    }
    assert!(tools.calls().is_empty());
}

#[tokio::test]
async fn two_skills_cannot_share_a_tool_name() {
    for id in ["kv_set", "task.status"] {
        let gate = Gate::configure(
            &Tools::start().await.config(&format!("[skills.{id:?}]\nmcp = \"kv\"\ntool = \"set\"")),
        );
        assert!(gate.operate(&["serve"]).await.stderr.contains("chat clients would know both"));
    }
}

#[tokio::test]
async fn the_stdio_relay_lists_the_tools_with_or_without_a_timeout_and_names_a_wrong_token() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    gate.write("wrong.token", "a-token-of-nobody");
    for (arguments, words) in [
        ("--token-file monitor.token", "kv_set"),
        ("--token-file monitor.token --timeout 90s", "kv_set"),
        ("--token-file wrong.token", "check the token"),
    ] {
        let mut relay = Command::new(PROGRAM);
        relay.args(["mcp", "-a", &gate.url]).args(arguments.split(' ')).current_dir(&gate.folder);
        let answer = Chat::list_over_stdio(&mut relay).await;
        assert!(answer.contains(words), "{arguments}: {answer}");
    }
}
