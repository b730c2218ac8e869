//! Metrics, the report, reloading, and the files that the binary prints for other tools.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    ALLOW_ALL, Browser, Gate, PROGRAM, Tools, assert_completed, ending, eventually, http, run,
    token,
};

#[tokio::test]
async fn a_scripted_run_gives_the_same_exact_counts_in_the_metrics_and_the_report() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config("cost = 3"));
    gate.edit_config("[identities.clerk]", "[identities.prometheus]\ntoken = { file = \"p.token\" }\nscopes = [\"observe\"]\n[identities.clerk]");
    gate.write("p.token", &token("prometheus"));
    gate.restart().await;
    for key in ["a", "b"] {
        assert_completed(&gate.approve_and_wait(&gate.ask(Tools::request(key, 1)).await).await);
    }
    let denied = gate.ask(Tools::request("c", 1)).await;
    gate.vote("monitor", "approve", &denied).await.unwrap_err();
    gate.vote("oncall", "deny", &denied).await.unwrap();
    gate.ended(&denied).await;
    assert_eq!(gate.api("nobody", "", None).await.0, 401);

    let scrape = http().get(format!("{}/metrics", gate.url)).bearer_auth(token("prometheus"));
    let metrics = scrape.send().await.unwrap().text().await.unwrap();
    for line in [
        r#"tasks_total{skill="kv.set",outcome="completed"} 2"#,
        r#"tasks_total{skill="kv.set",outcome="rejected"} 1"#,
        r#"tasks_total{skill="kv.set",outcome="failed"} 0"#,
        r#"approval_wait_seconds_count{skill="kv.set"} 3"#,
        r#"work_seconds_count{skill="kv.set"} 3"#,
        r#"cost_total{skill="kv.set"} 6"#,
        r#"decisions_total{skill="kv.set",decision="approve",by="person"} 2"#,
        r#"decisions_total{skill="kv.set",decision="deny",by="person"} 1"#,
        "authentication_refusals_total 1",
        "authorization_refusals_total 1",
        "version_negotiation_failures_total 0",
    ] {
        let has_it = metrics.lines().any(|it| it.strip_prefix("countersign_") == Some(line));
        assert!(has_it, "no {line} in {metrics}");
    }

    let report = gate.operate(&["report", "-o", "json"]).await.json();
    let skill = &report["skills"]["kv.set"];
    assert_eq!(skill["outcomes"], json!({"completed": 2, "rejected": 1}));
    assert_eq!(skill["people"], json!({"approve": 2, "deny": 1}));
    assert_eq!((&skill["cost"], &skill["approvalWait"]["count"]), (&json!(6), &json!(3)));
    assert_eq!(report["authorizationRefusals"], 1);
    let earlier = gate.operate(&["report", "-o", "json", "--until", "2020-01-01T00:00:00Z"]).await;
    assert_eq!(earlier.json()["skills"], json!({}));
    let browser = Browser::sign_in(&gate, &token("oncall")).await;
    let (_, page) = browser.get(&gate, "/report").await;
    assert!(page.contains("2 completed, 1 rejected"), "{page}");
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
    let print = async |arguments: &[&str]| {
        run(tokio::process::Command::new(PROGRAM).args(arguments), "").await
    };
    assert!(print(&["schema"]).await.json()["properties"]["identities"].is_object());
    assert!(print(&["schema", "--monitor"]).await.json()["properties"]["gate"].is_object());
    assert!(print(&["completions", "bash"]).await.stdout.contains("approvals"));
}
