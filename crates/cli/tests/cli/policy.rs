//! Trying a policy before it acts.

use std::time::Duration;

use countersign_protocol::TaskState::{Completed, Rejected};
use countersign_protocol::Timestamp;
use serde_json::json;

use crate::support::{
    ALLOW_ALL, Browser, Gate, Provider, Receiver, Slack, Tools, assert_completed, ending,
    eventually, needing, token,
};

#[tokio::test]
async fn check_finds_a_rule_that_cannot_work_and_leaves_no_state_behind() {
    let tools = Tools::start().await;
    let gate = Gate::configure(&tools.config("[policy]\nfile = \"policy.cedar\""));
    gate.write(
        "policy.cedar",
        "permit (principal, action, resource) when { context.input.key like \"dev-*\" };",
    );
    let ran = gate.operate(&["policy", "check"]).await;
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
    gate.write(
        "next.cedar",
        &format!(
            "{ALLOW_ALL}forbid (principal, action, resource) \
             when {{ context.input.kee == \"root\" }};"
        ),
    );
    let ran = gate.operate(&["policy", "check", "--policy", "next.cedar"]).await;
    assert!(
        ran.code == 1 && ran.stdout.contains("next.cedar:2:") && ran.stdout.contains("kee"),
        "{}",
        ran.stdout
    );
    assert!(!gate.path("countersign-state").exists());
    gate.write("next.cedar", &needing("2 of sree"));
    let ran = gate.operate(&["policy", "check", "--policy", "next.cedar"]).await;
    assert!(ran.code == 0 && ran.stdout.contains("did you mean `sre`?"), "{}", ran.stdout);
}

#[tokio::test]
async fn explain_names_the_rule_and_replay_lists_what_would_differ_and_neither_calls() {
    let tools = Tools::start().await;
    let provider = Provider::start().await;
    let gate =
        Gate::with_policy(&(tools.config("target = \"key\"") + &provider.config()), ALLOW_ALL)
            .await;
    let (_, guarded) = (
        gate.send("monitor", Tools::request("dev", 1)).await,
        gate.send("monitor", Tools::request("prod", 1)).await,
    );
    let rules = "@id(\"prod\") @approval(\"2 of sre\") \
                 permit (principal, action, resource == Target::\"prod\");\n\
                 @id(\"no-root\") \
                 forbid (principal in Group::\"bots\", action, resource == Target::\"root\");";
    gate.write("next.cedar", &format!("{ALLOW_ALL}{rules}"));
    for (caller, key, words) in [
        ("monitor", "dev", &["runs at once"][..]),
        ("monitor", "prod", &["waits for 2 of sre", "Rule: prod"]),
        ("monitor", "root", &["POLICY_DENIED", "Rule: no-root"]),
        (&format!("{}#7", provider.url), "root", &["runs at once"]),
    ] {
        let ran = gate
            .operate(&[
                "policy",
                "explain",
                "--policy",
                "next.cedar",
                "--as",
                caller,
                "--data",
                &Tools::request(key, 1).to_string(),
            ])
            .await;
        assert!(
            words.iter().all(|phrase| ran.stdout.contains(phrase)),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
    }
    let replay = gate
        .operate(&["policy", "replay", "--policy", "next.cedar", "--since", "1h", "-o", "json"])
        .await
        .json();
    let [difference] = &replay["differences"].as_array().unwrap()[..] else { panic!("{replay}") };
    assert_eq!(
        [&difference["taskId"], &difference["was"]["outcome"], &difference["now"]["detail"]],
        [&guarded.id, "run", "2 of sre"]
    );
    assert_eq!((&replay["requests"], tools.calls().len()), (&json!(2), 2));
}

#[tokio::test]
async fn a_window_that_closes_while_a_request_waits_stops_its_call_and_trials_know_the_time() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), &needing("sre")).await;
    let (early, late) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    assert_completed(&gate.approve_and_wait(&early).await);
    let closes = Timestamp::now() + Duration::from_secs(2);
    let window = format!(
        "@id(\"window\") forbid (principal, action, resource) \
         when {{ context.now >= datetime(\"{closes}\") }};"
    );
    gate.write("policy.cedar", &(needing("sre") + &window));
    gate.reload().await;
    eventually("approvers are told that the window has closed", async || {
        let shown = gate.api("oncall", &format!("/{}", late.id), None).await.1;
        shown["denial"] == "the rule \"window\" forbids it"
    })
    .await;
    assert_eq!(ending(&gate.approve_and_wait(&late).await), (Rejected, "POLICY_DENIED", "no"));
    assert_eq!(tools.calls().len(), 1);

    let replay = gate.operate(&["policy", "replay", "-o", "json"]).await.json();
    assert_eq!((&replay["requests"], &replay["differences"]), (&json!(2), &json!([])));
    let request = Tools::request("c", 1).to_string();
    let explain = ["policy", "explain", "--as", "monitor", "--data", &request, "--at"];
    for (at, words) in [(closes - Duration::from_millis(1), "waits for"), (closes, "Rule: window")]
    {
        let said = gate.operate(&[&explain[..], &[&at.to_string()]].concat()).await.stdout;
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn a_reload_takes_up_the_time_zone_and_a_misspelt_one_is_refused() {
    let tools = Tools::start().await;
    // This zone is 12 hours ahead of UTC, so its hour is neither this one nor the next.
    let hour = Timestamp::now().as_millis() / 3_600_000;
    let hours = [hour % 24, (hour + 1) % 24];
    let policy = format!(
        "permit (principal, action, resource) when {{ {hours:?}.contains(context.local.hour) }};"
    );
    let gate = Gate::with_policy(&tools.config(""), &policy).await;
    assert_completed(&gate.send("monitor", Tools::request("a", 1)).await);
    gate.edit_config("[policy]", "[policy]\ntime_zone = \"Pacific/Tarawa\"");
    gate.reload().await;
    assert_eq!(ending(&gate.send("monitor", Tools::request("b", 1)).await).1, "POLICY_DENIED");
    assert!(!gate.read("log").contains("need a restart"));
    gate.edit_config("Tarawa", "Tarava");
    assert!(gate.operate(&["serve"]).await.stderr.contains("did you mean `Pacific/Tarawa`?"));
}

#[tokio::test]
async fn every_channel_says_who_is_still_needed_where_either_of_two_groups_will_do() {
    let (tools, pager, slack) =
        (Tools::start().await, Receiver::start().await, Slack::start().await);
    let more = format!("[notify.webhooks.pager]\nurl = {:?}\n[policy]\nfile = \"p\"", pager.url);
    let mut gate = Gate::configure(&tools.config(&more));
    gate.write("p", &needing("2 of sre or leads"));
    slack.connect(&gate);
    gate.restart().await;
    let task = gate.ask(Tools::request("a", 1)).await;
    assert!(task.status.text().contains("approval by 2 of sre or 1 of leads"));
    gate.vote("oncall", "approve", &task).await.unwrap();

    const NEEDED: &str = "1 of sre or 1 of leads";
    slack.shows(0, NEEDED).await;
    eventually("the webhook is told", async || json!(pager.bodies()).to_string().contains(NEEDED))
        .await;
    let browser = Browser::sign_in(&gate, &token("lead")).await;
    for said in [
        gate.current(&task).await.status.text(),
        gate.command("lead", &["approvals", "list"], "").await.stdout,
        browser.get(&gate, &format!("/requests/{}", task.id)).await.1,
    ] {
        assert!(said.contains(NEEDED), "{said}");
    }
    gate.vote("lead", "approve", &task).await.unwrap();
    assert_completed(&gate.ended(&task).await);
}

#[tokio::test]
async fn in_shadow_mode_a_request_is_planned_and_decided_and_says_that_nothing_was_called() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(""), &needing("sre")).await;
    gate.edit_config("[policy]", "[policy]\nshadow = true");
    gate.restart().await;
    let (task, later) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Completed, "SHADOW", "no"));
    assert_eq!(gate.receipt(&task).await["ran"], "no");

    // This plan was made in shadow mode, so its approver was told that it would change nothing.
    gate.edit_config("shadow = true", "");
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&later).await).2, "no");
    assert!(tools.calls().is_empty());
}
