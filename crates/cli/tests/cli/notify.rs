//! Slack, against a stand-in, and the generic webhook.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use countersign_protocol::TaskState::*;
use countersign_protocol::Timestamp;
use countersign_trust::webhook;
use serde_json::{Value, json};

use crate::support::{
    Gate, HOSTILE, Receiver, Slack, Tools, assert_completed, ending, eventually, needing,
};

async fn with_slack(tools: &Tools, policy: &str) -> (Gate, Slack) {
    let (mut gate, slack) = (
        Gate::configure(
            &tools
                .config(&format!("target = \"key\"\n[policy]\nfile = \"policy.cedar\"\n{policy}")),
        ),
        Slack::start().await,
    );
    gate.write("policy.cedar", &needing("2 of sre"));
    slack.connect(&gate);
    gate.restart().await;
    (gate, slack)
}

#[tokio::test]
async fn only_mapped_users_count_and_the_message_follows_every_decision() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    gate.send("stranger", Tools::request("of-another-tenant", 1)).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let message = slack.shows(0, "Still needs 2 of sre").await;
    for user in ["U0VISITOR", "U0ONCALL"] {
        slack.click(user, &message, "approve").await;
    }
    slack.shows(0, "oncall approved by slack").await;
    slack.ask_to_reconnect().await;
    slack.click("U0ONCALL", &message, "approve").await;
    eventually("both are told why not", async || slack.ephemerals.lock().len() == 2).await;
    let ephemerals = json!(*slack.ephemerals.lock()).to_string();
    assert!(
        ephemerals.contains("No identity")
            && ephemerals.contains("already approved")
            && tools.calls().is_empty(),
        "{ephemerals}"
    );

    gate.vote("backup", "approve", &task).await.unwrap();
    assert_completed(&gate.ended(&task).await);
    let message = slack.shows(0, "completed").await;
    assert!(
        message.to_string().contains("backup approved by api")
            && Slack::button(&message, "deny").is_none()
    );
    assert_eq!(slack.messages.lock().len(), 1);
}

#[tokio::test]
async fn the_approve_button_goes_while_the_policy_refuses_and_a_denial_then_is_the_persons() {
    let (gate, slack) = with_slack(&Tools::start().await, "").await;
    let task = gate.ask(Tools::request("a", 1)).await;
    slack.shows(0, "Still needs").await;
    let window = r#"@id("window") forbid (principal, action, resource)
        when { context.now > datetime("2020-01-01") };"#;
    gate.write("policy.cedar", &(needing("2 of sre") + window));
    gate.reload().await;
    let message = slack.shows(0, "does not allow this now").await;
    assert!(Slack::button(&message, "approve").is_none());
    assert!(!message.to_string().contains("window"));

    gate.vote("oncall", "deny", &task).await.unwrap();
    assert_eq!(ending(&gate.ended(&task).await).1, "APPROVAL_DENIED");
    let (_, shown) = gate.api("oncall", &format!("/{}", task.id), None).await;
    assert_eq!(shown["error"]["message"], "the task is rejected, not waiting for approval");
}

#[tokio::test]
async fn a_button_of_an_older_plan_decides_nothing() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    let task = gate.ask(Tools::request("a", 1)).await;
    let older = slack.shows(0, "Still needs").await;
    let returned =
        gate.command("lead", &["approvals", "return", &task.id, "--note", "use 2"], "").await;
    assert!(returned.stdout.contains("returned"), "{}", returned.stderr);
    slack.shows(0, "kv.set: returned").await;
    gate.ask(task.follow_up(Tools::request("a", 2))).await;
    slack.shows(0, "A newer plan").await;
    slack.click("U0ONCALL", &older, "approve").await;
    eventually("the click is refused", async || {
        json!(*slack.ephemerals.lock()).to_string().contains("digest")
    })
    .await;
    slack.click("U0ONCALL", &slack.shows(1, "Still needs 2 of sre").await, "deny").await;
    assert_eq!(ending(&gate.ended(&task).await), (Rejected, "APPROVAL_DENIED", "no"));
}

#[tokio::test]
async fn a_requesters_words_mention_nobody_and_a_plan_too_long_to_show_has_no_approve_button() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    gate.ask(json!({ "input": { "key": HOSTILE, "value": HOSTILE }, "reason": HOSTILE })).await;
    let message = slack.shows(0, "&lt;!channel&gt;").await;
    let sent = message.to_string();
    assert!(
        !sent.contains(['<', '\u{202e}'])
            && !sent.contains("mrkdwn")
            && !message["text"].to_string().contains("channel"),
        "{sent}"
    );
    assert!(Slack::button(&message, "approve").is_some());

    // This value exceeds Slack's length limit only once it is escaped.
    let task = gate.ask(Tools::request("a", "<".repeat(1000))).await;
    let message = slack.shows(1, "too long").await;
    assert!(Slack::button(&message, "approve").is_none());
    assert_eq!(
        Slack::button(&message, "open").unwrap()["url"],
        format!("{}/console/requests/{}", gate.url, task.id)
    );
}

#[tokio::test]
async fn one_reminder_goes_out_before_the_plan_expires() {
    let (tools, pager) = (Tools::start().await, Receiver::start().await);
    let (gate, slack) = with_slack(
        &tools,
        &format!("expiry = \"8s\"\n[notify.webhooks.pager]\nurl = {:?}", pager.url),
    )
    .await;
    gate.ask(Tools::request("a", 1)).await;
    let events = pager.until("request.ended").await;
    assert_eq!(
        events.iter().map(|event| &event["type"]).collect::<Vec<_>>(),
        ["approval.waiting", "approval.reminder", "request.ended"]
    );
    assert_eq!(events[2]["data"]["details"]["reason"], "APPROVAL_EXPIRED");
    slack.shows(0, "expired").await;
    assert_eq!(
        (slack.shows(1, "still waits").await["thread_ts"].as_str(), slack.messages.lock().len()),
        (Some("0"), 2)
    );
}

#[tokio::test]
async fn events_wait_through_an_outage_and_a_restart_and_arrive_signed_and_in_order() {
    let (tools, pager) = (Tools::start().await, Receiver::start().await);
    pager.is_down.store(true, Ordering::SeqCst);
    let mut gate = Gate::start(
        &tools.config(&format!("target = \"key\"\n[notify.webhooks.pager]\nurl = {:?}", pager.url)),
    )
    .await;
    let task = gate.approve_and_wait(&gate.ask(Tools::request(HOSTILE, 1)).await).await;
    gate.kill().await;
    pager.is_down.store(false, Ordering::SeqCst);
    gate.restart().await;

    let events = pager.until("request.ended").await;
    assert_eq!(
        events.iter().map(|event| &event["type"]).collect::<Vec<_>>(),
        ["approval.waiting", "approval.decided", "request.ended"]
    );
    let is_safe = |event: &Value| {
        event["data"]["taskId"] == task.id
            && event["data"]["plan"]["target"] == HOSTILE
            && !event["text"].to_string().contains('<')
    };
    assert!(events.iter().all(is_safe), "{events:?}");
    let keys = serde_json::from_str(&gate.keys().await).unwrap();
    for (headers, body) in pager.requests.lock().iter() {
        let [id, time, signature] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
            .map(|name| headers[name].to_str().unwrap());
        assert!(webhook::verify(
            &keys,
            signature,
            id,
            time.parse().unwrap(),
            body.as_bytes(),
            Timestamp::now()
        ));
    }
}

#[tokio::test]
async fn a_plan_with_a_private_fact_cannot_be_approved_where_the_fact_is_not_shown() {
    let tools = Tools::start().await;
    tools.values.lock().insert("a".into(), "for approvers".into());
    let fact = "[skills.\"kv.set\".facts]\n\
                old = { tool = \"get\", arguments = { key = \"a\" }, private = true }";
    let (gate, slack) = with_slack(&tools, fact).await;
    gate.ask(Tools::request("a", 1)).await;
    let message = slack.shows(0, "plan is private").await;
    assert!(
        Slack::button(&message, "approve").is_none()
            && !message.to_string().contains("for approvers")
    );
}

#[tokio::test]
async fn slack_is_not_called_again_before_the_time_that_it_names() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    slack.limited.lock().0 = Some(Instant::now() + Duration::from_secs(4));
    gate.ask(Tools::request("a", 1)).await;
    eventually("it is refused or posted", async || {
        slack.limited.lock().1 + slack.messages.lock().len() > 0
    })
    .await;
    gate.ask(Tools::request("b", 1)).await;
    slack.shows(1, "waits for approval").await;
    assert!(slack.limited.lock().1 <= 1, "it was called during its pause");
}

#[tokio::test]
async fn a_message_whose_parts_fit_and_whose_whole_does_not_has_a_link_and_no_approve_button() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    let quotes = "\"".repeat(1350);
    gate.ask(json!({ "input": { "key": "a", "value": quotes }, "evidence": quotes })).await;
    let message = slack.shows(0, "too long to show here").await;
    assert!(
        Slack::button(&message, "approve").is_none() && Slack::button(&message, "open").is_some()
    );
}

#[tokio::test]
async fn a_click_that_reaches_another_gate_on_the_same_app_is_answered_with_why() {
    let tools = Tools::start().await;
    let (gate, slack) = with_slack(&tools, "").await;
    gate.ask(Tools::request("a", 1)).await;
    let message = slack.shows(0, "waits for approval").await;
    slack.drop_connection(gate).await;
    let mut other = Gate::configure(&tools.config(""));
    slack.connect_with(&other, &[]);
    other.restart().await;
    slack.click("U0ONCALL", &message, "approve").await;
    eventually("they are told", async || !slack.ephemerals.lock().is_empty()).await;
    let told = slack.ephemerals.lock()[0].to_string();
    assert!(told.contains("another gate's") && told.contains(&other.url), "{told}");
    assert!(other.read("log").contains("another gate of this Slack app"));
}

#[tokio::test]
async fn doctor_checks_that_the_bot_can_post_in_the_channel() {
    let (gate, slack) = (Gate::configure(&Tools::start().await.config("")), Slack::start().await);
    slack.connect(&gate);
    for (info, expected) in [
        (None, "Pass: Slack channel"),
        (
            Some(json!({ "ok": true, "channel": { "is_member": false } })),
            "Fail: Slack channel: the bot",
        ),
        (
            Some(json!({ "ok": true, "channel": { "is_archived": true } })),
            "Fail: Slack channel: it is",
        ),
        (Some(json!({ "ok": false, "error": "missing_scope" })), "Warn: Slack channel"),
        (Some(json!({ "ok": false, "error": "channel_not_found" })), "Fail: Slack channel"),
    ] {
        *slack.channel_info.lock() = info;
        let found = gate.operate(&["doctor"]).await.stdout;
        assert!(found.contains(expected), "{found}");
    }
    assert!(slack.messages.lock().is_empty());
}
