//! `send`, `task` and `approvals`.

use std::fs;

use countersign_engine::{Agent, Outcome};
use countersign_protocol::{Artifact, Part};
use countersign_server::Server;
use countersign_store::Sqlite;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Gate, Mode, PROGRAM, Tools, eventually, run};

#[tokio::test]
async fn a_request_is_sent_shown_approved_and_read_from_the_command_line() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let request = Tools::request("a", 1).to_string();
    let sent = gate.command("monitor", &["send", "--data", &request, "-o", "json"], "").await;
    assert_eq!(
        (sent.code, &sent.json()["task"]["status"]["state"]),
        (0, &json!("TASK_STATE_AUTH_REQUIRED"))
    );
    let id = sent.json()["task"]["id"].as_str().unwrap().to_owned();

    assert_eq!(
        gate.command("oncall", &["approvals", "list", "-o", "json"], "").await.json()["approvals"]
            [0]["taskId"],
        id
    );
    assert!(
        gate.command("oncall", &["approvals", "show", &id], "")
            .await
            .stdout
            .contains("Call: set on the MCP server kv")
    );
    for (arguments, answer) in
        [(vec![], "n\n"), (vec![], ""), (vec!["--digest", "sha256:00"], "y\n")]
    {
        assert_eq!(
            gate.command(
                "oncall",
                &[&["approvals", "approve", &id], &arguments[..]].concat(),
                answer
            )
            .await
            .code,
            1
        );
    }
    assert_eq!(tools.calls().len(), 0);
    assert_eq!(gate.command("oncall", &["approvals", "approve", &id], "y\n").await.code, 0);
    assert_eq!(gate.command("backup", &["approvals", "approve", &id, "--yes"], "").await.code, 1);

    let got =
        gate.command("monitor", &["task", "get", &id, "--wait", "-o", "json"], "").await.json();
    assert_eq!(got["artifacts"][1]["parts"][0]["data"], json!({ "stored": "a" }));
    let other = gate.command("assistant", &["task", "get", &id, "-o", "json"], "").await;
    assert_eq!((other.code, &other.json()["error"]["code"]), (1, &json!("TaskNotFoundError")));
}

#[tokio::test]
async fn send_can_wait_through_approval_and_a_bad_ending_exits_0_unless_asked() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let request = Tools::request("a", 1).to_string();
    for (flags, code) in [(vec![], 0), (vec!["--fail"], 1)] {
        let arguments = [&["send", "--data", "-", "--wait-for-approval"], &flags[..]].concat();
        let deny = async {
            let waiting =
                async || gate.api("oncall", "", None).await.1["approvals"][0]["taskId"].clone();
            eventually("the request waits", async || waiting().await.is_string()).await;
            gate.command(
                "oncall",
                &["approvals", "deny", waiting().await.as_str().unwrap(), "--note", "not now"],
                "",
            )
            .await
        };
        let (sent, denied) = tokio::join!(gate.command("monitor", &arguments, &request), deny);
        assert_eq!((sent.code, denied.code), (code, 0));
        assert!(
            sent.stdout.contains(
                "State: rejected\n\
                 Reason: APPROVAL_DENIED\n\
                 Message: oncall denied the request: not now."
            ),
            "{}",
            sent.stdout
        );
    }
}

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code() {
    let tools = Tools::start().await;
    let mut gate =
        Gate::with_policy(&tools.config(""), "permit (principal, action, resource);").await;
    let request = Tools::request("a", 1).to_string();
    tools.set_mode(Mode::NeverAnswers);
    for (identity, arguments, code) in [
        ("monitor", vec!["send", "--data", r#"{"skill":"kv.drop"}"#], 1),
        ("monitor", vec!["send", "hello", "--skill", "kv.drop"], 1),
        ("monitor", vec!["send"], 2),
        ("monitor", vec!["send", "--data", "{oops"], 2),
        ("nobody", vec!["send", "hello"], 4),
        ("nobody", vec!["approvals", "list"], 4),
        ("nobody", vec!["check"], 4),
    ] {
        assert_eq!(gate.command(identity, &arguments, "").await.code, code, "{arguments:?}");
    }
    assert_eq!(
        gate.command("monitor", &["task", "list", "-o", "json"], "").await.json()["totalSize"],
        0
    );
    assert_eq!(
        gate.command("monitor", &["send", "--data", &request, "--timeout", "1s"], "").await.code,
        5
    );
    gate.kill().await;
    assert_eq!(gate.command("monitor", &["send", "hello"], "").await.code, 3);
    assert_eq!(run(Command::new(PROGRAM).args(["send", "hello"]), "").await.code, 2);
}

#[tokio::test]
async fn a_requesters_words_cannot_steer_the_terminal_or_pass_for_a_field() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("target = \"key\"")).await;
    let hostile = "x\u{1b}[2J\u{9b}\u{202e}\r\nWaiting for: nobody";
    let mut request = Tools::request(hostile, hostile);
    request["reason"] = hostile.into();
    let task = gate.ask(request).await;
    for (identity, arguments) in [
        ("oncall", vec!["approvals", "list"]),
        ("oncall", vec!["approvals", "show", &task.id]),
        ("monitor", vec!["task", "get", &task.id]),
    ] {
        let shown = gate.command(identity, &arguments, "").await.stdout;
        assert!(
            shown.contains("\\u202e") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{shown}"
        );
        assert!(!shown.contains("\nWaiting for: nobody"), "{shown}");
    }
    let shown = gate.command("oncall", &["approvals", "show", &task.id, "-o", "json"], "").await;
    assert_eq!(
        (&shown.json()["claims"]["reason"], shown.stdout.contains('\u{202e}')),
        (&json!(hostile), false)
    );
}

#[tokio::test]
async fn a_task_is_streamed_given_a_webhook_and_canceled_on_each_transport() {
    let tools = Tools::start().await;
    let gate =
        Gate::start(&tools.config("[push]\nallow_http = true\nallow_networks = [\"127.0.0.0/8\"]"))
            .await;
    let request = Tools::request("a", 1).to_string();
    for transport in ["jsonrpc", "rest", "grpc"] {
        let command = async |arguments: &[&str]| {
            gate.command(
                "monitor",
                &[arguments, &["-o", "json", "--transport", transport]].concat(),
                "",
            )
            .await
        };
        let streamed = command(&["send", "--stream", "--data", &request]).await.stdout;
        let last: Value = serde_json::from_str(streamed.lines().last().unwrap()).unwrap();
        assert_eq!(last["statusUpdate"]["status"]["state"], "TASK_STATE_AUTH_REQUIRED");
        let id = last["statusUpdate"]["taskId"].as_str().unwrap();

        assert_eq!(
            command(&["task", "push-config", "create", id, "--url", &tools.url, "--id", "w"])
                .await
                .json()["id"],
            "w"
        );
        assert_eq!(
            command(&["task", "push-config", "get", id, "w"]).await.json()["url"],
            tools.url
        );
        assert_eq!(command(&["task", "push-config", "delete", id, "w"]).await.code, 0);
        assert_eq!(
            command(&["task", "push-config", "list", id]).await.json()["configs"],
            json!([])
        );
        assert_eq!(
            command(&["task", "list", "--status", "auth-required"]).await.json()["tasks"][0]["id"],
            id
        );
        assert_eq!(command(&["task", "cancel", id]).await.code, 0);
        assert_eq!(
            command(&["task", "subscribe", id]).await.json()["status"]["state"],
            "TASK_STATE_CANCELED"
        );
    }
}

#[tokio::test]
async fn save_to_keeps_a_file_inside_its_folder() {
    let folder = TempDir::new().unwrap();
    let agent = Agent::new("files", "Returns a file", async |_| {
        let file = Part::raw("hello").with_filename("../escape.txt");
        Ok(Outcome::complete(Artifact::new("file", [file])))
    });
    let store = Sqlite::open(folder.path().join("db")).unwrap();
    let server = Server::new(agent, store).bind("127.0.0.1:0").await.unwrap();
    let mut send = Command::new(PROGRAM);
    send.args(["send", "hi", "-a", server.url(), "--save-to", "downloads"]).current_dir(&folder);
    let ran = run(&mut send, "").await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_eq!(fs::read(folder.path().join("downloads/escape.txt")).unwrap(), b"hello");
    assert!(!folder.path().join("escape.txt").exists());
}
