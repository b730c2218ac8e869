//! `kill -9` and restarts.

use countersign_protocol::{Message, SendMessageRequest, Task, TaskState::*};
use futures_util::future::join_all;

use crate::support::{
    ALLOW_ALL, FACT, Gate, Mode, Tools, artifact, assert_completed, ending, eventually,
};

const RECONCILE: &str = concat!(
    r#"reconcile = { tool = "get", arguments = { key = { argument = "key" } }, "#,
    r#"pointer = "/value", equals = { argument = "value" } }"#,
);

#[tokio::test]
async fn a_task_killed_while_waiting_is_approved_after_the_restart_and_completes() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let key = gate.client("monitor").await.card().signature().cloned();
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.restart().await;
    assert_eq!(tools.calls().len(), 0);
    assert_completed(&gate.approve_and_wait(&task).await);
    assert_eq!(tools.calls().len(), 1);
    assert_eq!(gate.client("monitor").await.card().signature().cloned(), key);
}

/// Kills the gate once the tool has the call, and lets the server work again before the restart.
async fn kill_during_the_call(skill: &str, mode: Mode) -> (Tools, Gate, Task) {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config(skill)).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    tools.set_mode(mode);
    gate.vote("oncall", "approve", &task).await.unwrap();
    tools.wait_for_calls(1).await;
    gate.kill().await;
    tools.set_mode(Mode::Works);
    gate.restart().await;
    let ended = gate.ended(&task).await;
    (tools, gate, ended)
}

#[tokio::test]
async fn a_call_cut_off_by_a_kill_is_not_made_again_and_later_plans_are_warned() {
    let (tools, gate, task) = kill_during_the_call("target = \"key\"", Mode::WritesAndHangs).await;
    assert_eq!(ending(&task), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert_eq!(tools.calls().len(), 1);

    let warnings = async |key| {
        artifact(&gate.ask(Tools::request(key, 2)).await, "plan")["warnings"].to_string()
    };
    assert!(warnings("a").await.contains("may still arrive"));
    assert_eq!(warnings("b").await, "[]");
}

#[tokio::test]
async fn a_call_cut_off_by_a_kill_completes_if_a_read_shows_its_effect() {
    let (tools, _gate, task) = kill_during_the_call(RECONCILE, Mode::WritesAndHangs).await;
    assert_completed(&task);
    assert_eq!(artifact(&task, "result")["reconciled"], true);
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn finding_no_effect_does_not_count_as_nothing_having_run() {
    let (tools, _gate, task) = kill_during_the_call(RECONCILE, Mode::NeverAnswers).await;
    assert_eq!(ending(&task), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_call_declared_idempotent_is_made_again_after_a_kill() {
    let (tools, _gate, task) = kill_during_the_call("idempotent = true", Mode::NeverAnswers).await;
    assert_completed(&task);
    assert_eq!((tools.calls().len(), &tools.values.lock()["a"]), (2, &1.into()));
}

#[tokio::test]
async fn an_idempotent_call_is_not_made_again_over_changed_facts() {
    let (tools, _gate, task) =
        kill_during_the_call(&format!("idempotent = true\n{FACT}"), Mode::WritesAndHangs).await;
    assert_eq!(ending(&task), (Failed, "OUTCOME_UNKNOWN", "unknown"));
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_message_id_names_one_task_across_races_and_restarts() {
    let tools = Tools::start().await;
    let mut gate =
        Gate::with_policy(&tools.config(""), "permit (principal, action, resource);").await;
    let message = Message::from(Tools::request("a", 1));
    let client = gate.client("monitor").await;
    let answers = join_all((0..20).map(|_| client.send(message.clone()))).await;
    gate.restart().await;
    let again = gate.send("monitor", message).await;
    assert_completed(&again);
    assert!(answers.into_iter().all(|answer| answer.unwrap().into_task().unwrap() == again));
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_plan_expires_while_the_gate_is_down() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("[policy]\nexpiry = \"2s\"")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.restart().await;
    assert_eq!(ending(&gate.ended(&task).await), (Rejected, "APPROVAL_EXPIRED", "no"));
    assert_eq!(gate.vote("oncall", "approve", &task).await, Err("NOT_WAITING".into()));
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn sigterm_lets_a_call_in_flight_finish() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    tools.set_mode(Mode::WritesAndHangs);
    gate.vote("oncall", "approve", &task).await.unwrap();
    tools.wait_for_calls(1).await;
    let mut process = gate.terminate().await;
    eventually("the gate began to stop", async || gate.read("log").contains("stopping")).await;
    tools.set_mode(Mode::Works);
    assert!(process.wait().await.unwrap().success());
    gate.restart().await;
    assert_eq!(artifact(&gate.current(&task).await, "result")["stored"], "a");
}

#[tokio::test]
async fn a_plan_is_not_run_under_settings_that_it_was_not_made_under() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("fixed.cluster = \"eu-internal\"")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.edit_config("eu-internal", "us-internal");
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
    assert_eq!(tools.calls().len(), 0);
}

/// The test stands in for whatever would kill the gate, such as running out of memory.
#[tokio::test]
async fn a_turn_that_keeps_killing_the_gate_fails_and_the_one_beside_it_completes() {
    let tools = Tools::start().await;
    let fact = r#"facts.current = { tool = "get", arguments = { key = { argument = "key" } } }"#;
    let mut gate = Gate::with_policy(&tools.config(fact), ALLOW_ALL).await;
    tools.set_mode(Mode::ReadsHang);
    let mut tasks = Vec::new();
    for key in ["innocent", "poison"] {
        let request = SendMessageRequest::new(Tools::request(key, 1));
        let sent = gate.client("monitor").await.send(request.return_immediately()).await;
        tasks.push(sent.unwrap().into_task().unwrap());
    }
    let tries = || tools.reads().iter().filter(|key| *key == "poison").count();
    for death in 1..=6 {
        eventually("the turn runs", async || tries() == death).await;
        gate.restart().await;
    }
    let failed = gate.ended(&tasks[1]).await;
    assert_eq!(
        (failed.status.state, failed.status.reason(), tries()),
        (Failed, Some("CRASH_LOOP"), 6)
    );
    assert_eq!(gate.receipt(&failed).await["ran"], "no");
    tools.set_mode(Mode::Works);
    assert_completed(&gate.ended(&tasks[0]).await);
}
