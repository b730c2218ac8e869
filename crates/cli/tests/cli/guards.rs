//! Budgets, cooldowns, the freeze, and breaking glass.

use countersign_protocol::TaskState::*;
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    ALLOW_ALL, Gate, Provider, Receiver, Slack, Tools, assert_completed, ending, needing,
};

#[tokio::test]
async fn twenty_requests_at_once_against_a_budget_of_three_make_exactly_three_calls() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(
        &tools.config("[guards.hourly]\nmax_changes = 3\nwindow = \"1h\""),
        ALLOW_ALL,
    )
    .await;
    let tasks = join_all(
        (0..20).map(|index| gate.send("monitor", Tools::request(&format!("k{index}"), index))),
    )
    .await;
    let count = |expected| tasks.iter().filter(|task| ending(task) == expected).count();
    assert_eq!((tools.calls().len(), count((Rejected, "BUDGET_EXCEEDED", "no"))), (3, 17));
    gate.restart().await;
    assert_eq!(
        ending(&gate.send("assistant", Tools::request("later", 1)).await).1,
        "BUDGET_EXCEEDED"
    );
}

#[tokio::test]
async fn a_cost_budget_by_caller_asks_for_more_approval_once_it_is_spent() {
    let tools = Tools::start().await;
    let guard = "cost = 6\n\
                 [guards.spend]\n\
                 per = \"person\"\n\
                 max_cost = 10\n\
                 window = \"1h\"\n\
                 approval = \"leads\"";
    let gate = Gate::with_policy(&tools.config(guard), ALLOW_ALL).await;
    for caller in ["monitor", "assistant"] {
        assert_completed(&gate.send(caller, Tools::request("a", 1)).await);
    }
    let task = gate.ask(Tools::request("a", 2)).await;
    assert_eq!(gate.vote("oncall", "approve", &task).await.unwrap_err(), "NO_SEAT");
    gate.vote("lead", "approve", &task).await.unwrap();
    assert_completed(&gate.ended(&task).await);
}

#[tokio::test]
async fn a_cooldown_holds_for_each_target_even_against_a_request_that_was_already_waiting() {
    let tools = Tools::start().await;
    let gate =
        Gate::start(&tools.config("target = \"key\"\n[guards.settle]\ncooldown = \"1h\"")).await;
    let [first, second, other] = [
        gate.ask(Tools::request("a", 1)).await,
        gate.ask(Tools::request("a", 2)).await,
        gate.ask(Tools::request("b", 1)).await,
    ];
    assert_completed(&gate.approve_and_wait(&first).await);
    assert_eq!(ending(&gate.approve_and_wait(&second).await), (Rejected, "COOLDOWN", "no"));
    assert_completed(&gate.approve_and_wait(&other).await);
    assert_eq!(tools.calls().len(), 2);
}

#[tokio::test]
async fn a_freeze_stops_new_and_waiting_requests_or_asks_for_more_until_it_is_lifted() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let (waiting, patient) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    assert!(gate.operate(&["freeze", "--reason", "the audit"]).await.stdout.contains("the audit"));
    let refused = gate.send("monitor", Tools::request("c", 1)).await;
    assert!(
        ending(&refused) == (Rejected, "FROZEN", "no")
            && refused.status.text().contains("the audit")
    );
    assert_eq!(ending(&gate.approve_and_wait(&waiting).await), (Rejected, "FROZEN", "no"));

    gate.operate(&["freeze", "--approval", "leads"]).await;
    let held = gate.ask(Tools::request("d", 1)).await;
    gate.vote("oncall", "approve", &held).await.unwrap();
    assert!(gate.current(&held).await.status.state == AuthRequired && tools.calls().is_empty());
    gate.vote("lead", "approve", &held).await.unwrap();
    assert_completed(&gate.ended(&held).await);

    assert_eq!(
        gate.operate(&["freeze", "--lift", "-o", "json"]).await.json(),
        json!({ "freeze": null })
    );
    assert_completed(&gate.approve_and_wait(&patient).await);
}

#[tokio::test]
async fn glass_breaks_only_while_the_provider_is_down_and_shows_in_the_receipt_and_alerts() {
    let (tools, provider, pager, slack) = (
        Tools::start().await,
        Provider::start().await,
        Receiver::start().await,
        Slack::start().await,
    );
    let mut gate = Gate::configure(&format!(
        "{}{}[notify.webhooks.pager]\nurl = {:?}\n[policy]\nfile = \"policy.cedar\"",
        tools.config(""),
        provider.config(),
        pager.url
    ));
    gate.write("policy.cedar", &needing("2 of dba"));
    gate.add_to_identity("lead", "break_glass = \"when-provider-down\"");
    slack.connect(&gate);
    gate.restart().await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let ballot = json!({ "decision": "approve", "breakGlass": true, "note": "outage" });
    assert_eq!(gate.cast("lead", &task, ballot.clone()).await.unwrap_err(), "NO_BREAK_GLASS");
    provider.set_down(true);
    assert_eq!(gate.cast("oncall", &task, ballot).await.unwrap_err(), "NO_BREAK_GLASS");
    assert!(tools.calls().is_empty());

    let ran = gate
        .command(
            "lead",
            &[
                "approvals",
                "approve",
                &task.id,
                "--yes",
                "--break-glass",
                "--reason",
                "sign-in is down",
            ],
            "",
        )
        .await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    let signed = gate.receipt(&task).await;
    assert_eq!(
        [&signed["breakGlass"], &signed["state"], &signed["approvals"][0]["note"]],
        [&json!(true), &json!("completed"), &json!("sign-in is down")]
    );
    pager.until("approval.break_glass").await;
    assert_eq!(slack.shows(1, "broke glass").await["reply_broadcast"], true);
}

#[tokio::test]
async fn a_skill_that_costs_more_than_the_callers_budget_is_rejected() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config("cost = 5"), ALLOW_ALL).await;
    let request = Tools::request("a", 1).to_string();
    for (budget, expected, calls) in [("4", "BUDGET_EXCEEDED", 0), ("5", "completed", 1)] {
        let ran =
            gate.command("monitor", &["send", "--data", &request, "--budget", budget], "").await;
        assert!(ran.stdout.contains(expected), "{}", ran.stdout);
        assert_eq!(tools.calls().len(), calls);
    }
}

#[tokio::test]
async fn a_seat_of_a_guard_or_a_freeze_that_nobody_can_fill_is_warned_of() {
    let guard = "[guards.settle]\ncooldown = \"1h\"\napproval = \"leads and srf\"";
    let gate = Gate::start(&Tools::start().await.config(guard)).await;
    let freeze = gate.operate(&["freeze", "--approval", "leads and srf"]).await.stderr;
    for said in [gate.read("log"), gate.operate(&["doctor"]).await.stdout, freeze] {
        assert_eq!(said.matches("has no approver").count(), 1, "{said}");
        assert!(said.contains("the group \"srf\""), "{said}");
    }
}
