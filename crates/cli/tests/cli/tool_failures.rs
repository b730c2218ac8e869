//! An MCP server that is down, exits, hangs or returns an error.

use std::fs;
use std::io;
use std::process::Command;

use countersign_protocol::TaskState::*;
use serde_json::json;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::support::{Gate, Mode, TIMEOUT, Tools, artifact, assert_completed, ending, run, token};

const SECRET: &str = "marker-credential-of-the-gate";

#[tokio::test]
async fn each_failure_says_whether_anything_ran_and_the_gate_then_works_again() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(""));
    gate.write("kv.token", SECRET);
    gate.edit_config("[mcp.kv]", "[mcp.kv]\ntimeout = \"3s\"\ntoken = { file = \"kv.token\" }");
    gate.restart().await;
    for (mode, reason, ran, calls, words) in [
        (Mode::Down, "TOOL_UNAVAILABLE", "no", 0, "Nothing ran"),
        (Mode::NeverAnswers, "OUTCOME_UNKNOWN", "unknown", 1, "did not answer within 3s"),
        (Mode::LosesTheSession, "OUTCOME_UNKNOWN", "unknown", 1, "broke before it answered"),
        (Mode::ToolError, "TOOL_ERROR", "yes", 1, "quota exceeded for Some(\"Bearer [hidden]\")"),
        (Mode::RpcError, "TOOL_ERROR", "yes", 1, "access denied"),
    ] {
        let (task, before) = (gate.ask(Tools::request("a", 1)).await, tools.calls().len());
        tools.set_mode(mode);
        let task = gate.approve_and_wait(&task).await;
        assert_eq!(
            (ending(&task), tools.calls().len() - before),
            ((Failed, reason, ran), calls),
            "{mode:?}"
        );
        assert!(task.status.text().contains(words), "{}", task.status.text());

        tools.set_mode(Mode::Works);
        assert_completed(&gate.approve_and_wait(&gate.ask(Tools::request("a", 2)).await).await);
    }
    assert!(!gate.read("log").contains(SECRET) && !gate.read("log").contains(&token("monitor")));
}

#[tokio::test]
async fn the_gate_restarts_while_a_server_that_it_knows_is_down() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    tools.set_mode(Mode::Down);
    gate.restart().await;
    tools.set_mode(Mode::Works);
    assert_completed(&gate.approve_and_wait(&task).await);
}

#[tokio::test]
async fn a_stdio_server_gets_only_its_own_secret_and_is_started_again_after_it_exits() {
    let config = r#"[mcp.bell]
        command = ["sh", "server.sh"]
        env = { API_KEY = { file = "bell.key" } }
        [skills.ring]
        mcp = "bell"
        tool = "ring""#;
    let mut gate = Gate::configure(config);
    gate.write("server.sh", include_str!("stdio_server.sh"));
    gate.write("bell.key", SECRET);
    gate.restart().await;
    let environment = gate.read("environment");
    assert!(
        environment.contains(SECRET) && !environment.contains(&token("oncall")),
        "{environment}"
    );

    gate.write("crash", "");
    let task = gate.approve_and_wait(&gate.ask(json!({})).await).await;
    assert_eq!(
        (ending(&task), gate.read("calls").lines().count()),
        ((Failed, "OUTCOME_UNKNOWN", "unknown"), 1)
    );

    fs::remove_file(gate.path("crash")).unwrap();
    let task = gate.approve_and_wait(&gate.ask(json!({})).await).await;
    assert_eq!(artifact(&task, "result")["content"][0]["text"], "rang with [hidden]");
    assert_eq!(gate.read("calls").lines().count(), 2);
}

#[tokio::test]
async fn a_stdio_server_may_finish_a_late_call_while_the_gate_looks_for_its_effect() {
    let config = r#"[mcp.bell]
        command = ["sh", "server.sh"]
        timeout = "3s"
        [skills.ring]
        mcp = "bell"
        tool = "ring"
        reconcile = { tool = "listen", equals = "ringing" }"#;
    let mut gate = Gate::configure(config);
    gate.write("server.sh", include_str!("stdio_server.sh"));
    gate.write("slow", "");
    gate.restart().await;
    let task = gate.approve_and_wait(&gate.ask(json!({})).await).await;
    assert_completed(&task);
    assert_eq!(artifact(&task, "result")["reconciled"], true);
    assert_eq!((gate.read("calls").lines().count(), gate.read("reads").lines().count()), (1, 3));
}

#[tokio::test]
async fn an_error_from_a_retry_does_not_hide_that_the_first_call_may_have_run() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("idempotent = true")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    tools.set_mode(Mode::NeverAnswers);
    gate.vote("oncall", "approve", &task).await.unwrap();
    tools.wait_for_calls(1).await;
    tools.set_mode(Mode::ToolError);
    gate.restart().await;
    assert_eq!(ending(&gate.ended(&task).await), (Failed, "OUTCOME_UNKNOWN", "unknown"));
}

#[tokio::test]
async fn a_key_in_a_url_or_a_secret_of_several_lines_stays_out_of_errors() {
    // The socket is bound but not listening, so connections fail and nothing else can take the
    // port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap();
    let url = format!("url = \"http://{closed}/mcp?key={SECRET}\"");
    let command = r#"command = ["sh", "-c", "echo \"$CONFIG\" >&2"]
                     env.CONFIG = { file = "config" }"#;
    for server in [&url, command] {
        let gate =
            Gate::configure(&format!("[mcp.m]\n{server}\n[skills.s]\nmcp = \"m\"\ntool = \"t\""));
        gate.write("config", &format!("user: gate\n  token: {SECRET}\n"));
        let said = run(&mut gate.serve(), "").await.stderr;
        assert!(said.contains("not available") && !said.contains(SECRET), "{said}");
    }
}

#[tokio::test]
async fn a_plan_is_stale_once_its_tools_schema_has_changed_with_or_without_a_restart() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let (first, second) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    tools.set_mode(Mode::Upgraded);
    assert_eq!(ending(&gate.approve_and_wait(&first).await), (Failed, "PLAN_STALE", "no"));
    let later = gate.ask(Tools::request("c", 1)).await;
    assert!(json!(later).to_string().contains("schema has changed since the gate started"));
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&second).await), (Failed, "PLAN_STALE", "no"));
    assert_eq!(
        (gate.approve_and_wait(&later).await.status.state, tools.calls().len()),
        (Completed, 1)
    );
}

#[tokio::test]
async fn a_busy_stdio_server_and_its_children_die_with_a_gate_that_is_killed() {
    let mut gate = Gate::configure(
        "[mcp.bell]\n\
         command = [\"sh\", \"server.sh\"]\n\
         [skills.ring]\n\
         mcp = \"bell\"\n\
         tool = \"ring\"",
    );
    gate.write("server.sh", include_str!("stdio_server.sh"));
    assert!(Command::new("mkfifo").arg(gate.path("busy")).status().unwrap().success());
    gate.restart().await;
    gate.vote("oncall", "approve", &gate.ask(json!({})).await).await.unwrap();
    // Opening the pipe blocks until the server's child has opened it. A read ends only when that
    // child exits.
    let pipe = File::open(gate.path("busy")).await.unwrap().into_std().await;
    let mut pipe = pipe::Receiver::from_file(pipe).unwrap();
    gate.kill().await;
    let end = pipe.read_u8();
    let end = timeout(TIMEOUT, end).await.expect("the child dies");
    assert_eq!(end.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn a_skills_own_timeout_replaces_its_servers_and_the_ending_names_the_key() {
    let tools = Tools::start().await;
    let patient = "[skills.patient]\nmcp = 'kv'\ntool = 'set'\ntimeout = '80s'";
    let mut gate = Gate::configure(&tools.config(patient));
    gate.edit_config("[mcp.kv]", "[mcp.kv]\ntimeout = '2s'");
    gate.restart().await;
    tools.set_mode(Mode::WritesAndHangs);
    let mut tasks = Vec::new();
    for (skill, calls) in [("patient", 1), ("kv.set", 2)] {
        let task = gate.ask(json!({ "skill": skill, "input": { "key": skill, "value": 1 } })).await;
        gate.vote("oncall", "approve", &task).await.unwrap();
        tools.wait_for_calls(calls).await;
        tasks.push(task);
    }
    let hasty = gate.ended(&tasks[1]).await;
    assert_eq!(ending(&hasty), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert!(hasty.status.text().contains("2s (`timeout` in [skills.\"kv.set\"]"), "{hasty:?}");
    tools.set_mode(Mode::Works);
    assert_completed(&gate.ended(&tasks[0]).await);
}
