//! Metrics, the report, reloading, and the files that the binary prints for other tools.

use countersign_protocol::{Message, Terms, write_terms};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    ALLOW_ALL, Browser, Gate, PROGRAM, Tools, assert_completed, ending, eventually, http, run,
    token,
};

/// The metrics, and their values, after [`scripted_run`].
pub const COUNTS: [(&str, u32); 17] = [
    (r#"tasks_total{skill="kv.set",outcome="completed"}"#, 2),
    (r#"tasks_total{skill="kv.set",outcome="rejected"}"#, 2),
    (r#"tasks_total{skill="kv.set",outcome="failed"}"#, 0),
    (r#"task_reasons_total{skill="kv.set",reason="APPROVAL_DENIED"}"#, 1),
    (r#"approval_wait_seconds_count{skill="kv.set"}"#, 3),
    (r#"work_seconds_count{skill="kv.set"}"#, 4),
    (r#"cost_total{skill="kv.set"}"#, 6),
    (r#"decisions_total{skill="kv.set",decision="approve",by="person"}"#, 2),
    (r#"decisions_total{skill="kv.set",decision="deny",by="person"}"#, 1),
    (r#"decisions_total{skill="kv.set",decision="return",by="person"}"#, 1),
    (r#"duplicates_total{kind="message"}"#, 1),
    (r#"duplicates_total{kind="request"}"#, 1),
    (r#"requests_total{binding="rest",version="1.0"}"#, 1),
    (r#"errors_total{reason="TASK_NOT_FOUND"}"#, 1),
    ("authentication_refusals_total", 1),
    ("authorization_refusals_total", 1),
    ("version_negotiation_failures_total", 1),
];

pub async fn scripted_run(tools: &Tools) -> Gate {
    let mut gate = Gate::configure(&tools.config("cost = 3\ntarget = \"key\""));
    gate.edit_config(
        "[identities.clerk]",
        "[identities.prometheus]\n\
         token = { file = \"p.token\" }\n\
         scopes = [\"observe\"]\n\
         [identities.clerk]",
    );
    gate.write("p.token", &token("prometheus"));
    gate.restart().await;
    let message = Message::from(Tools::request("a", 1));
    assert_completed(&gate.approve_and_wait(&gate.ask(message.clone()).await).await);
    assert_completed(&gate.send("monitor", message).await);

    let returned = gate.ask(Tools::request("b", 1)).await;
    gate.cast("oncall", &returned, json!({ "decision": "return", "note": "use 2" })).await.unwrap();
    eventually("it is returned", async || {
        gate.current(&returned).await.status.reason() == Some("RETURNED")
    })
    .await;
    let corrected = gate.ask(returned.follow_up(Tools::request("b", 2))).await;
    assert_completed(&gate.approve_and_wait(&corrected).await);

    let denied = gate.ask(Tools::request("c", 1)).await;
    assert_eq!(
        ending(&gate.send("assistant", Tools::request("c", 1)).await).1,
        "DUPLICATE_REQUEST"
    );
    gate.vote("monitor", "approve", &denied).await.unwrap_err();
    gate.vote("oncall", "deny", &denied).await.unwrap();
    gate.ended(&denied).await;

    assert_eq!(gate.api("nobody", "", None).await.0, 401);
    for (version, status) in [("1.0", 404), ("9.9", 400)] {
        let get =
            http().get(format!("{}/rest/tasks/absent", gate.url)).bearer_auth(token("monitor"));
        assert_eq!(get.header("a2a-version", version).send().await.unwrap().status(), status);
    }
    gate
}

#[tokio::test]
async fn a_scripted_run_gives_the_same_exact_counts_in_the_metrics_and_the_report() {
    let gate = scripted_run(&Tools::start().await).await;
    let metrics = gate.metrics("prometheus").await;
    for (series, count) in COUNTS {
        let line = format!("countersign_{series} {count}");
        assert!(metrics.lines().any(|scraped| scraped == line), "no {line} in {metrics}");
    }

    let report = gate.operate(&["report", "-o", "json"]).await.json();
    let skill = &report["skills"]["kv.set"];
    assert_eq!(skill["outcomes"], json!({"completed": 2, "rejected": 2}));
    assert_eq!(skill["people"], json!({"approve": 2, "deny": 1, "return": 1}));
    assert_eq!([&skill["cost"], &skill["approvalWait"]["count"], &skill["duplicates"]], [6, 3, 1]);
    assert_eq!(report["authorizationRefusals"], 1);
    for period in [["--until", "2020-01-01T00:00:00Z"], ["--since", "2999-01-01T00:00:00Z"]] {
        let other = gate.operate(&[&["report", "-o", "json"], &period[..]].concat()).await;
        assert_eq!(other.json()["skills"], json!({}));
    }
    let browser = Browser::sign_in(&gate, &token("oncall")).await;
    let (_, page) = browser.get(&gate, "/report").await;
    assert!(page.contains("2 completed, 2 rejected"), "{page}");
}

#[tokio::test]
async fn a_json_log_names_the_task_and_its_correlation_id_across_the_pause() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(""));
    let mut serve = gate.serve();
    serve.args(["--log-format", "json"]).env("COUNTERSIGN_LOG", "info");
    gate.restart_as(serve).await;
    let mut message = Message::from(Tools::request("a", 1));
    let terms = Terms::default().with_correlation_id("incident-7");
    write_terms(&terms, &mut message.metadata);
    let task = gate.approve_and_wait(&gate.ask(message).await).await;
    let lines: Vec<Value> =
        gate.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for words in ["waiting for approval", "making the call"] {
        let span = &lines.iter().find(|line| line["message"] == words).unwrap()["spans"][0];
        assert_eq!([&span["task"], &span["correlation"]], [&*task.id, "incident-7"]);
    }
}

#[tokio::test]
async fn sighup_takes_up_a_new_policy_and_token_and_a_bad_file_changes_nothing() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), "forbid (principal, action, resource);").await;
    let reload = async |words: &str| {
        gate.signal(Signal::HUP);
        eventually(words, async || gate.read("log").contains(words)).await;
    };
    assert_eq!(ending(&gate.send("monitor", Tools::request("a", 1)).await).1, "POLICY_DENIED");

    gate.write("policy.cedar", ALLOW_ALL);
    gate.write("oncall.token", &token("successor"));
    reload("reloaded the policy").await;
    assert_completed(&gate.send("monitor", Tools::request("b", 1)).await);
    assert_eq!(gate.api("oncall", "", None).await.0, 401);

    gate.write("policy.cedar", "forbid (");
    gate.write("oncall.token", &token("oncall"));
    reload("nothing was reloaded").await;
    assert_completed(&gate.send("monitor", Tools::request("c", 1)).await);
    assert_eq!(gate.api("successor", "", None).await.0, 200);
}

#[tokio::test]
async fn the_schemas_name_the_tables_and_completions_name_the_commands() {
    let print = async |arguments: &[&str]| run(Command::new(PROGRAM).args(arguments), "").await;
    assert!(print(&["schema"]).await.json()["properties"]["identities"].is_object());
    assert!(print(&["schema", "--monitor"]).await.json()["properties"]["gate"].is_object());
    assert!(print(&["completions", "bash"]).await.stdout.contains("approvals"));
}
