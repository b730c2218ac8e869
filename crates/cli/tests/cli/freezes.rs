//! Freezes on some changes, later freezes, and what becomes of waiting requests when a hold ends.

use std::time::Duration;

use countersign_protocol::{Task, Timestamp};
use serde_json::json;

use crate::support::{ALLOW_ALL, Gate, Tools, assert_completed, ending, eventually, needing};

async fn freeze(gate: &Gate, arguments: &str) -> String {
    let ran =
        gate.operate(&Vec::from_iter(["freeze"].into_iter().chain(arguments.split(' ')))).await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stdout + &ran.stderr
}

async fn until_it_waits_for(gate: &Gate, task: &Task, seats: &str) {
    eventually(seats, async || {
        gate.current(task).await.status.message.unwrap().metadata["waitingFor"] == seats
    })
    .await;
}

#[tokio::test]
async fn several_freezes_stand_at_once_each_on_its_own_skills_and_targets() {
    let tools = Tools::start().await;
    let other = "target = \"key\"\n[skills.other]\nmcp = \"kv\"\ntool = \"set\"";
    let mut gate = Gate::with_policy(&tools.config(other), ALLOW_ALL).await;
    freeze(&gate, "--skill kv.set --target pay-* --target db --reason audit").await;
    freeze(&gate, "--skill other").await;
    freeze(&gate, "--from 2999-01-01T00:00 --for 1h").await;
    gate.restart().await;
    let frozen = async || {
        let mut frozen = Vec::new();
        for (skill, key) in
            [("kv.set", "pay-1"), ("kv.set", "db"), ("kv.set", "web"), ("other", "web")]
        {
            let request = json!({ "skill": skill, "input": { "key": key, "value": 1 } });
            frozen.push(ending(&gate.send("monitor", request).await).1 == "FROZEN");
        }
        frozen
    };
    assert_eq!(frozen().await, [true, true, false, true]);
    let status = gate.operate(&["freeze", "--status", "-o", "json"]).await.json();
    assert_eq!(
        (&status["freeze"], &status["freezes"][2]["until"]),
        (&json!(null), &json!("2999-01-01T01:00:00.000Z"))
    );

    assert_eq!(gate.operate(&["freeze", "--lift", "--target", "db"]).await.code, 1);
    freeze(&gate, "--lift --skill other").await;
    assert_eq!(frozen().await, [true, true, false, false]);
    freeze(&gate, &format!("--lift --id {}", status["freezes"][0]["id"].as_str().unwrap())).await;
    assert_eq!(frozen().await, [false; 4]);
    assert!(freeze(&gate, "--lift").await.contains("Lifted: Changes are frozen from 2999"));
    let trail = gate.operate(&["audit", "list"]).await.stdout;
    assert!(trail.contains("froze changes by kv.set to db or pay-*: audit"), "{trail}");
    assert!(trail.contains("lifted the freeze on changes by other"), "{trail}");

    assert!(gate.operate(&["freeze", "--skill", "kv.sett"]).await.stderr.contains("`kv.set`?"));
    assert_eq!(gate.operate(&["freeze", "--from", "2020-01-01", "--for", "1h"]).await.code, 2);
    assert!(freeze(&gate, "--skill other --target web").await.contains("other has no `target`"));
}

#[tokio::test]
async fn a_freeze_on_an_exposed_tool_is_refused_if_it_would_stop_nothing_and_else_warns() {
    let gate = Gate::start(&Tools::start().await.config("")).await;
    gate.edit_config("[mcp.kv]\n", "[mcp.kv]\nexpose = true\n");
    gate.edit_config("[skills.\"kv.set\"]", "[skills.write]");
    let refused = gate.operate(&["freeze", "--skill", "kv.set"]).await;
    assert!(refused.code == 2 && refused.stderr.contains("no skill"), "{}", refused.stderr);
    assert!(freeze(&gate, "--skill kv.sett").await.contains("check its spelling"));
    assert!(!freeze(&gate, "--skill kv.* --skill write").await.contains("warning"));
}

#[tokio::test]
async fn a_waiting_request_gains_a_later_freezes_seats_and_drops_them_when_it_is_lifted() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), &needing("sre")).await;
    let [approved, undecided] =
        [gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await];
    freeze(
        &gate,
        &format!("--approval leads --from {}", Timestamp::now() + Duration::from_secs(1)),
    )
    .await;
    for task in [&approved, &undecided] {
        until_it_waits_for(&gate, task, "1 of leads and 1 of sre").await;
    }
    gate.vote("oncall", "approve", &approved).await.unwrap();
    until_it_waits_for(&gate, &approved, "1 of leads").await;
    assert!(tools.calls().is_empty());

    freeze(&gate, "--lift").await;
    assert_completed(&gate.ended(&approved).await);
    until_it_waits_for(&gate, &undecided, "1 of sre").await;
    assert_completed(&gate.approve_and_wait(&undecided).await);
}

#[tokio::test]
async fn a_request_that_only_a_guard_held_runs_once_the_guard_lets_it_or_is_removed() {
    let tools = Tools::start().await;
    let guard = "[guards.settle]\ncooldown = \"1h\"\napproval = \"leads\"\n";
    let mut gate = Gate::with_policy(&tools.config(guard), ALLOW_ALL).await;
    assert_completed(&gate.send("monitor", Tools::request("a", 1)).await);
    let held = gate.ask(Tools::request("a", 2)).await;
    gate.edit_config(guard, "[guards.brief]\ncooldown = \"2s\"\napproval = \"leads\"\n");
    gate.restart().await;
    assert_completed(&gate.ended(&held).await);

    // On a slow machine, a cooldown this short can be over before the next request comes.
    let (mut held, mut value) = (Task::default(), 2);
    eventually("a request is held", async || {
        value += 1;
        held = gate.send("monitor", Tools::request("a", value)).await;
        held.status.state.is_paused()
    })
    .await;
    assert_completed(&gate.ended(&held).await);
}

#[tokio::test]
async fn the_one_freeze_that_an_earlier_release_stored_still_holds() {
    let gate = Gate::with_policy(&Tools::start().await.config(""), ALLOW_ALL).await;
    freeze(&gate, "--lift").await;
    for (stored, reason) in [
        (
            r#"{"since":"2026-01-01T00:00:00.000Z","until":null,"reason":"x","approval":null}"#,
            "FROZEN",
        ),
        ("null", ""),
    ] {
        gate.execute_sql(&format!(
            "UPDATE records SET value = '{stored}' WHERE key = 'gate/freeze/1'"
        ));
        assert_eq!(ending(&gate.send("monitor", Tools::request("a", 1)).await).1, reason);
    }
}
