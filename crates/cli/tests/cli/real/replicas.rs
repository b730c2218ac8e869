//! Replicas on a real PostgreSQL. The MCP server is a stand-in.

use std::fs;
use std::time::Duration;

use countersign_campaign::{Postgres, Relay};
use countersign_protocol::{
    Message, SendMessageRequest, Task, TaskPushNotificationConfig, TaskState::*,
};
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use crate::bex::{Site, rollback};
use crate::exposed::tasks::settled;
use crate::fronted::{self, puppet::Puppet};
use crate::grants;
use crate::support::{
    ALLOW_ALL, Browser, Chat, Gate, Guest, Mode, NO_RATE_LIMIT, Receiver, Tools, Winner, Workshop,
    assert_completed, ending, eventually, http, needing, race_both_ways, token, tool, with_timeout,
};

fn store(database: &Postgres, lease: &str) -> String {
    format!("[store]\nurl = {:?}\nlease = {lease:?}\n", database.url())
}

async fn pair(tables: &str, policy: &str) -> (Gate, Gate) {
    let one = Gate::with_policy(tables, policy).await;
    let other = one.replica().await;
    (one, other)
}

async fn readiness(gate: &Gate) -> u16 {
    http().get(format!("{}/readyz", gate.url)).send().await.unwrap().status().as_u16()
}

async fn start(gate: &Gate, key: &str) -> Task {
    let request = SendMessageRequest::new(Tools::request(key, 1)).return_immediately();
    gate.client("monitor").await.send(request).await.unwrap().into_task().unwrap()
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_step_of_a_request_can_be_on_another_replica() {
    let (database, tools, webhook) =
        (Postgres::start().await.unwrap(), Tools::start().await, Receiver::start().await);
    let more = format!(
        "{}[push]\nallow_http = true\nallow_networks = [\"127.0.0.0/8\"]",
        store(&database, "60s")
    );
    let (mut one, other) = pair(&tools.config(&more), &needing("2 of sre")).await;
    let message = Message::from(Tools::request("a", 1));
    let tasks = join_all([&one, &other, &one, &other].map(|gate| gate.ask(message.clone()))).await;
    let task = &tasks[0];
    assert!(tasks.iter().all(|copy| copy.id == task.id));
    one.client("monitor")
        .await
        .create_push_config(&task.id, TaskPushNotificationConfig::new(&webhook.url))
        .await
        .unwrap();
    let stream = one.client("monitor").await.subscribe(&task.id).await.unwrap();

    let browser = Browser::sign_in(&one, &token("backup")).await;
    let first = one.vote("oncall", "approve", task).await;
    let second = browser.decision(&other, task, "approve", "").await.send().await;
    assert_eq!((first, second.unwrap().status().as_u16()), (Ok(()), 303));
    assert_completed(&stream.finish().await.unwrap().into_task().unwrap());
    assert_eq!(
        (other.receipt(task).await["approvals"].as_array().unwrap().len(), tools.calls().len()),
        (2, 1)
    );
    eventually("the webhook has the ending", async || {
        json!(webhook.bodies()).to_string().contains("TASK_STATE_COMPLETED")
    })
    .await;

    let chats = [Chat::new(&one, "monitor"), Chat::new(&other, "monitor")];
    let reports =
        join_all(chats.iter().map(|chat| chat.call("kv_set", json!({ "key": "b", "value": 1 }))))
            .await;
    assert_eq!(reports[0]["taskId"], reports[1]["taskId"]);
    assert_eq!(
        chats[1].call("task_cancel", json!({ "taskId": reports[0]["taskId"] })).await["state"],
        "canceled"
    );

    let before = other.keys().await;
    one.operate(&["keys", "rotate"]).await;
    assert!(other.keys().await != before && other.keys().await == one.keys().await);
    assert_eq!(
        (other.operate(&["audit", "verify"]).await.code, other.operate(&["doctor"]).await.code),
        (0, 0)
    );

    one.kill().await;
    fs::remove_file(one.path("countersign-state/master.key")).unwrap();
    assert!(one.operate(&["serve"]).await.stderr.contains("the master key does not open"));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn fifty_racing_requests_on_three_replicas_use_a_five_use_grant_exactly_five_times() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let more = format!("{}{NO_RATE_LIMIT}", store(&database, "60s"));
    let (one, two) = pair(&tools.config(&more), grants::POLICY).await;
    let three = one.replica().await;
    grants::race_for_five_uses(&[&one, &two, &three], &tools).await;

    let id = grants::give(&one, "again", json!({ "anyInput": true })).await;
    assert_completed(&three.send("monitor", Tools::request("before", 1)).await);
    assert_eq!(two.command("oncall", &["grants", "revoke", &id], "").await.code, 0);
    three.ask(Tools::request("after", 1)).await;
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn votes_that_race_on_two_replicas_both_count_and_make_one_call() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let more = format!("{}{NO_RATE_LIMIT}", store(&database, "60s"));
    let (one, other) = pair(&tools.config(&more), &needing("2 of sre")).await;
    let mut rounds = 0;
    race_both_ways(async |head_start| {
        rounds += 1;
        let task = one.ask(Tools::request("a", rounds)).await;
        let votes = head_start
            .join(one.vote("oncall", "approve", &task), other.vote("backup", "approve", &task))
            .await;
        assert_eq!(votes, (Ok(()), Ok(())));
        assert_completed(&one.ended(&task).await);
        let approvals = &one.receipt(&task).await["approvals"];
        assert_eq!((approvals.as_array().unwrap().len(), tools.calls().len()), (2, rounds));
        if approvals[0]["by"] == "oncall" { Winner::Left } else { Winner::Right }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn replicas_share_a_budget_and_fire_a_dead_ones_timers() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let more = format!("{}[guards.few]\nmax_changes = 3\nwindow = \"1h\"", store(&database, "60s"));
    let (mut one, other) = pair(&tools.config(&more), ALLOW_ALL).await;
    let tasks =
        join_all((0..20).map(|n| [&one, &other][n % 2].send("monitor", Tools::request("a", n))))
            .await;
    assert_eq!(
        (tasks.iter().filter(|task| task.status.state == Completed).count(), tools.calls().len()),
        (3, 3)
    );

    one.edit_config("window = \"1h\"", "window = \"1h\"\napproval = \"sre\"");
    one.edit_config("[policy]", "[policy]\nexpiry = \"2s\"");
    one.restart().await;
    let task = one.send("monitor", Tools::request("b", 1)).await;
    one.kill().await;
    assert_eq!(ending(&other.ended(&task).await), (Rejected, "APPROVAL_EXPIRED", "no"));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_frozen_replicas_call_is_not_made_again_and_it_changes_nothing_when_it_wakes() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let (one, other) = pair(&tools.config(&store(&database, "3s")), ALLOW_ALL).await;
    tools.set_mode(Mode::WritesAndHangs);
    let task = start(&one, "a").await;
    tools.wait_for_calls(1).await;
    one.signal(Signal::STOP);
    tools.set_mode(Mode::Works);
    other.ended(&task).await;
    let ended = other.current(&task).await;
    assert_eq!(ending(&ended), (Failed, "OUTCOME_UNKNOWN", "unknown"));

    one.signal(Signal::CONT);
    eventually("it works again", async || {
        one.client("monitor")
            .await
            .send(Message::from(Tools::request("b", 1)).with_id("b"))
            .await
            .is_ok()
    })
    .await;
    assert_eq!((one.current(&task).await, tools.calls_for("a")), (ended, 1));
}

/// The lease is longer than the test, so the other replica can finish the task only after a
/// handover.
#[tokio::test]
#[ignore = "needs real parts"]
async fn sigterm_fails_readiness_finishes_the_call_and_hands_over_the_wait_for_a_rollout() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let mut site = Site::start(&tools.config(&store(&database, "100s"))).await;
    let other = site.gate.replica().await;
    let (slow, waiting) =
        (site.gate.ask(Tools::request("a", 1)).await, site.gate.ask(rollback("web")).await);
    site.platform.deploys.hold(true);
    tools.set_mode(Mode::WritesAndHangs);
    for task in [&slow, &waiting] {
        site.gate.vote("oncall", "approve", task).await.unwrap();
    }
    eventually("both calls are made", async || site.rollbacks() == 1 && tools.calls().len() == 1)
        .await;

    let mut process = site.gate.terminate().await;
    eventually("readiness fails", async || readiness(&site.gate).await == 503).await;
    assert!(
        site.gate
            .client("monitor")
            .await
            .send(Message::from(Tools::request("b", 1)))
            .await
            .unwrap_err()
            .is_transient()
    );
    site.platform.deploys.hold(false);
    assert_completed(&other.ended(&waiting).await);
    tools.set_mode(Mode::Works);
    assert!(process.wait().await.unwrap().success());
    assert_completed(&other.current(&slow).await);
    assert_eq!((site.rollbacks(), tools.calls().len()), (1, 1));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn while_the_database_is_away_nothing_is_acknowledged_and_afterwards_all_goes_on() {
    let (mut database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let gate = Gate::with_policy(&tools.config(&store(&database, "3s")), ALLOW_ALL).await;
    tools.set_mode(Mode::WritesAndHangs);
    let task = start(&gate, "a").await;
    tools.wait_for_calls(1).await;
    database.crash().unwrap();
    tools.set_mode(Mode::Works);
    let (client, message) = (gate.client("monitor").await, Message::from(Tools::request("b", 1)));
    assert!(client.send(message.clone()).await.unwrap_err().is_transient());
    assert_eq!((readiness(&gate).await, tools.calls().len()), (503, 1));

    sleep(Duration::from_secs(3)).await;
    database.resume().await.unwrap();
    eventually("it works again", async || client.send(message.clone()).await.is_ok()).await;
    assert_completed(&gate.ended(&task).await);
    assert_eq!(tools.calls().len(), 2);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn erasure_and_the_restored_flag_work_on_postgres_too() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let mut gate = Gate::start(&tools.config(&store(&database, "10s"))).await;
    let done = gate.approve_and_wait(&gate.ask(Tools::request("a", "marker")).await).await;
    assert_eq!(gate.operate(&["erase", "monitor", "--yes"]).await.code, 0);
    assert!(
        !database.dump().unwrap().contains("marker") && gate.receipt(&done).await["ran"] == "yes"
    );

    let waiting = gate.ask(Tools::request("b", 1)).await;
    assert!(gate.operate(&["backup", "copy.db"]).await.stderr.contains("pg_dump"));
    let mut serve = gate.serve();
    serve.arg("--restored");
    gate.restart_as(serve).await;
    assert_eq!(ending(&gate.current(&waiting).await), (Failed, "OUTCOME_UNKNOWN", "unknown"));
}

/// The outage is longer than the lease, the plan's expiry and the time for which checks stay valid.
#[tokio::test]
#[ignore = "needs real parts"]
async fn an_intent_whose_answer_an_outage_swallowed_is_not_acted_on_afterwards() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let relay = Relay::to(database.port).await.unwrap();
    let fact = r#"facts.current = { tool = "get", arguments = { key = { argument = "key" } } }"#;
    let through_relay = format!(
        "[store]\nurl = {:?}\nlease = \"3s\"\n[policy]\nexpiry = \"10s\"",
        Postgres::url_at(relay.port)
    );
    let gate =
        Gate::start(&tools.config(&format!("target = \"key\"\n{fact}\n{through_relay}"))).await;
    let operator = Gate::configure(&tools.config(&store(&database, "3s")));
    fs::create_dir(operator.path("countersign-state")).unwrap();
    let key = "countersign-state/master.key";
    fs::copy(gate.path(key), operator.path(key)).unwrap();

    let (task, lost) = (gate.ask(Tools::request("a", 1)).await, relay.drop_next_intent_response());
    let _ = gate.vote("oncall", "approve", &task).await;
    with_timeout(lost).await.unwrap();
    tools.values.lock().insert("a".into(), 7.into());
    assert_eq!(operator.operate(&["freeze"]).await.code, 0);
    sleep(Duration::from_secs(11)).await;
    relay.bring_up();

    eventually("the gate is back", async || readiness(&gate).await == 200).await;
    assert_eq!(
        (ending(&gate.ended(&task).await), tools.calls().len()),
        ((Rejected, "APPROVAL_EXPIRED", "no"), 0)
    );
    let audit = gate.operate(&["audit", "list", "--task-id", &task.id]).await.stdout;
    assert!(audit.contains("That call was not made"), "{audit}");
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_request_that_a_replica_with_the_old_policy_took_is_listed_under_the_new_one() {
    let (database, tools) = (Postgres::start().await.unwrap(), Tools::start().await);
    let (mut old, mut new) = pair(&tools.config(&store(&database, "10s")), &needing("sre")).await;
    new.write("policy.cedar", &needing("leads"));
    new.edit_config(r#"["sre", "leads"]"#, r#"["leads"]"#);
    new.restart().await;
    let listed =
        async |approver| new.api(approver, "", None).await.1["approvals"].as_array().unwrap().len();
    assert_eq!(listed("lead").await, 0);
    old.ask(Tools::request("a", 1)).await;
    old.kill().await;
    assert_eq!((listed("lead").await, listed("oncall").await), (1, 0));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_mcp_task_for_a_new_tool_can_be_opened_approved_and_fetched_on_different_replicas() {
    let (database, shop) = (Postgres::start().await.unwrap(), Workshop::start().await);
    let (one, other) = pair(&shop.exposed(&store(&database, "60s")), &needing("sre")).await;
    shop.change_tools(|tools| tools.push(tool("paint")));
    eventually("it is offered", async || {
        Guest::stateless(&other, "monitor").names("tools").await.contains(&"paint".into())
    })
    .await;
    let handle = Guest::with_tasks(&other, "monitor").call("paint", json!({})).await;
    one.decide(&other.waiting_request().await, "approve").await;
    for gate in [&one, &other] {
        let done = settled(&Guest::with_tasks(gate, "monitor"), &handle).await;
        assert_eq!(done["result"]["content"][0]["text"], "done");
    }
    assert_eq!(shop.calls(), 1);
}

/// The agent is a stand-in.
#[tokio::test]
#[ignore = "needs real parts"]
async fn another_replica_takes_over_a_fronted_agents_task_and_any_can_pass_a_cancel_on() {
    let (database, puppet) = (Postgres::start().await.unwrap(), Puppet::start().await);
    let mut one = fronted::configure(&puppet, &store(&database, "3s"), ALLOW_ALL);
    one.restart().await;
    let other = one.replica().await;
    let has_answer = |task: &Task| task.artifact("answer").is_some();
    for (count, is_killed) in [(1, false), (2, true)] {
        let task = fronted::start_task(&one, "Refund it").await;
        puppet.message(count).await;
        puppet.chunk("answer", json!([{ "text": "a" }]), false);
        fronted::until(&other, &task, has_answer).await;
        if is_killed {
            one.kill().await;
            puppet.chunk("answer", json!([{ "text": "b" }]), true);
            puppet.status("COMPLETED", json!(null));
        } else {
            fronted::client(&other, "monitor").await.cancel(&task.id).await.unwrap();
        }
        let task = fronted::ended(&other, &task).await;
        let expected = if is_killed { (Completed, "ab") } else { (Canceled, "a") };
        assert_eq!((task.status.state, &*task.artifact("answer").unwrap().text()), expected);
        fronted::receipt(&other, &task).await;
    }
    assert_eq!(puppet.lock().received.len(), 2);
}
