//! `doctor`, shadow mode, metrics, receipts, `expose` and the approvers' views, on a program and on
//! an API. Slack is a stand-in.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use countersign_protocol::TaskState::*;
use serde_json::{Value, json};

use super::api::Api;
use super::{call, configure, start, start_with};
use crate::support::{
    ALLOW_ALL, Browser, Chat, Gate, Guest, Slack, assert_completed, ending, free_port, needing,
    token,
};

/// The same tools and skill as [`Api::config`] has.
const PROGRAMS: &str = r#"
[programs.shop]
[programs.shop.tools.look]
description = "Looks at a thing"
command = ["echo", { argument = "name" }]
input.name = { type = "string" }
[programs.shop.tools.act]
command = ["./tool", "ship", { argument = "name" }]
input.name = { type = "string" }
[skills.act]
backend = "shop"
tool = "act"
"#;

/// How many changes have reached the script or the API since this was last called.
fn changes(gate: &Gate, api: &Api) -> usize {
    let shipped = gate.read("ledger").lines().count();
    gate.write("ledger", "");
    let is_change = |request: &&Value| request["line"].as_str().unwrap().starts_with("POST");
    shipped + api.take().iter().filter(is_change).count()
}

#[tokio::test]
async fn shadow_mode_makes_no_call_and_a_call_has_metrics_and_a_receipt() {
    let api = Api::start().await;
    for tables in [PROGRAMS.into(), api.config("")] {
        let mut gate = configure(&format!("{tables}shadow = true"), ALLOW_ALL);
        gate.edit_config("[\"approve\"]", "[\"approve\", \"observe\"]");
        gate.restart().await;
        let task = call(&gate, "act", json!({ "name": "a" })).await;
        assert_eq!((ending(&task), changes(&gate, &api)), ((Completed, "SHADOW", "no"), 0));

        gate.edit_config("shadow = true", "");
        gate.restart().await;
        let task = call(&gate, "act", json!({ "name": "a" })).await;
        let receipt = gate.receipt(&task).await;
        assert_eq!((&receipt["ran"], changes(&gate, &api)), (&json!("yes"), 1), "{receipt}");
        let metrics = gate.metrics("oncall").await;
        let is_counted = |line: &str| {
            line.contains("skill=\"act\"") && line.contains("completed") && line.ends_with(" 1")
        };
        assert!(metrics.lines().any(is_counted), "{metrics}");
    }
}

#[tokio::test]
async fn doctor_finds_a_missing_program_and_an_api_that_is_down_and_uses_no_tool() {
    let api = Api::start().await;
    let closed = format!("http://127.0.0.1:{}", free_port());
    for (tables, (from, to), words) in [
        (PROGRAMS.into(), ("./tool", "./credential"), "no executable file for \"./credential\""),
        (api.config(""), (&*api.url, &*closed), "the HTTP API is not available"),
    ] {
        let gate = configure(&tables, ALLOW_ALL);
        let healthy = gate.operate(&["doctor"]).await;
        assert!(healthy.code == 0 && healthy.stdout.contains("2 tools"), "{}", healthy.stdout);
        gate.edit_config(from, to);
        let broken = gate.operate(&["doctor"]).await;
        assert!(broken.code == 1 && broken.stdout.contains(words), "{}", broken.stdout);
        assert!(!gate.path("starts").exists());
    }
    let [probe] = &api.take()[..] else { panic!("one request") };
    assert_eq!((&probe["line"], &probe["authorization"]), (&json!("OPTIONS /"), &Value::Null));
}

#[tokio::test]
async fn an_exposed_backend_is_an_mcp_server_whose_reads_run_and_whose_changes_wait() {
    let api = Api::start().await;
    let policy = r#"
        permit (principal, action in Action::"shop", resource) when { context.read_only };
        @approval("sre") permit (principal, action, resource) unless { context.read_only };
    "#;
    for tables in [PROGRAMS.into(), api.config("")] {
        let tables =
            tables.replacen(".shop]\n", ".shop]\nexpose = true\nread_only = ['look']\n", 1);
        let gate = start_with(tables.split("[skills").next().unwrap(), policy).await;
        for guest in
            [Guest::with_session(&gate, "monitor").await, Guest::stateless(&gate, "monitor")]
        {
            assert_eq!(guest.names("tools").await, ["act", "look"]);
            assert_eq!(
                guest.rpc("resources/list", json!({})).await["result"]["resources"],
                json!([])
            );
            let read = guest.call("look", json!({ "name": "thing-1" })).await;
            assert!(read["content"][0]["text"].as_str().unwrap().contains("thing-1"), "{read}");
            for tool in ["look", "act"] {
                let refused = guest.call(tool, json!({ "name": "-/.." })).await;
                assert_eq!(refused["isError"], true, "{refused}");
            }

            let approve = async {
                let id = gate.waiting_request().await;
                assert_eq!(changes(&gate, &api), 0);
                gate.decide(&id, "approve").await;
            };
            let (result, ()) = tokio::join!(guest.call("act", json!({ "name": "a" })), approve);
            let text: Value = result["content"][0]["text"].as_str().unwrap().parse().unwrap();
            assert_eq!((&result["structuredContent"], changes(&gate, &api)), (&text, 1));
        }
        assert_eq!(gate.audited("read").await.len(), 2);
    }
}

#[tokio::test]
async fn text_reaches_a_chat_client_and_an_exposed_backends_caller_through_a_skill() {
    let tables = PROGRAMS.replacen(".shop]\n", ".shop]\nexpose = true\n", 1);
    let gate = start(&format!("{tables}[skills.say]\nbackend = 'shop'\ntool = 'look'")).await;
    let (chat, input) = (Chat::new(&gate, "monitor"), json!({ "name": "hello" }));
    assert_eq!(chat.status(&chat.call("say", input.clone()).await).await["result"], "hello\n");
    let result = Guest::with_session(&gate, "monitor").await.call("look", input.clone()).await;
    assert_eq!(result, json!({ "content": [{ "type": "text", "text": "hello\n" }] }));
    assert_completed(&call(&gate, "say", input).await);
}

#[tokio::test]
async fn a_script_that_was_saved_on_windows_does_not_run_and_doctor_and_the_log_say_why() {
    let gate = start(&PROGRAMS.replace("./tool", "./saved")).await;
    for (script, cause) in [("#!/bin/sh\r\n", "CRLF"), ("\u{feff}#!/bin/sh\n", "byte-order mark")] {
        gate.write("saved", script);
        fs::set_permissions(gate.path("saved"), fs::Permissions::from_mode(0o755)).unwrap();
        let task = call(&gate, "act", json!({ "name": "a" })).await;
        assert_eq!(ending(&task), (Failed, "TOOL_UNAVAILABLE", "no"));
        assert!(gate.read("log").contains(cause));
        assert!(gate.operate(&["doctor"]).await.stdout.contains(cause));
    }
}

#[tokio::test]
async fn the_console_and_slack_show_the_command_line_or_the_request_and_keep_a_value_text() {
    let api = Api::start().await;
    let request = format!("POST {}/v1/things/%3Cb%3E%E2%80%AE", api.url);
    for (tables, line) in [(PROGRAMS.into(), "./tool ship"), (api.config(""), &*request)] {
        let mut gate = configure(&format!("{tables}summary = 'Act'"), &needing("sre"));
        let slack = Slack::start().await;
        slack.connect(&gate);
        gate.restart().await;
        let task = gate.ask(json!({ "input": { "name": "<b>\u{202e}" } })).await;
        let browser = Browser::sign_in(&gate, &token("oncall")).await;
        let (_, page) = browser.get(&gate, &format!("/requests/{}", task.id)).await;
        for shown in [page, slack.shows(0, "The exact call").await.to_string()] {
            assert!(shown.contains(line) && shown.contains("act on shop"), "{shown}");
            assert!(!shown.contains('\u{202e}') && !shown.contains("<b>\\"), "{shown}");
        }
    }
}
