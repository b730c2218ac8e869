//! Grants, from the command line, the API and the console. The MCP servers and the identity
//! provider are stand-ins. Which calls a grant serves is tested with the rules.

use countersign_protocol::TaskState::{AuthRequired, Completed};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    Browser, FACT, Gate, Guest, Mode, NO_RATE_LIMIT, Provider, Tools, Workshop, assert_completed,
    digest, ending, eventually, http, token,
};

pub const POLICY: &str = r#"@id("edits") @approval("sre") @grant("1h, any input")
    permit (principal, action, resource);"#;
const TARGET: &str = "target = \"key\"\n";

/// Has `oncall` approve a request for this key with a grant, and returns the grant's id.
pub async fn give(gate: &Gate, key: &str, terms: Value) -> String {
    let task = gate.ask(Tools::request(key, 0)).await;
    let ballot = json!({ "decision": "approve", "digest": digest(&task), "grant": terms });
    let (_, counted) = gate.api("oncall", &format!("/{}/decision", task.id), Some(ballot)).await;
    assert_completed(&gate.ended(&task).await);
    counted["grant"]["id"].as_str().unwrap_or_else(|| panic!("{counted}")).into()
}

async fn listed(gate: &Gate, reader: &str) -> Vec<Value> {
    let ran = gate.command(reader, &["grants", "list", "-o", "json"], "").await;
    ran.json()["grants"].as_array().unwrap().clone()
}

/// Why each grant was ended early, oldest first.
async fn revocations(gate: &Gate) -> Vec<Value> {
    gate.audited("revocation").await.iter().map(|record| record["details"]["why"].clone()).collect()
}

/// Sends fifty requests at once, to each of these gates in turn.
pub async fn race_for_five_uses(gates: &[&Gate], tools: &Tools) {
    let id = give(gates[0], "first", json!({ "uses": 5, "anyInput": true })).await;
    let clients = join_all(gates.iter().map(|gate| gate.client("monitor"))).await;
    let send = async |n: usize| {
        let request = countersign_protocol::Message::from(Tools::request(&format!("k{n}"), n));
        clients[n % clients.len()].send(request).await.unwrap().into_task().unwrap().status.state
    };
    let states = join_all((0..50).map(send)).await;
    let count = |wanted| states.iter().filter(|state| **state == wanted).count();
    assert_eq!((count(Completed), count(AuthRequired), tools.calls().len()), (5, 45, 6));
    let calls = gates[0].audited("call").await;
    assert_eq!(calls.iter().filter(|call| call["details"]["grant"]["id"] == id).count(), 5);
}

#[tokio::test]
async fn fifty_racing_requests_use_a_five_use_grant_exactly_five_times() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(NO_RATE_LIMIT), POLICY).await;
    race_for_five_uses(&[&gate], &tools).await;
}

#[tokio::test]
async fn a_grant_from_the_command_line_survives_a_kill_and_each_use_leaves_its_evidence() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(TARGET), POLICY).await;
    let first = gate.ask(Tools::request("a", 0)).await;
    let approve = async |more: &[&str]| {
        gate.command("oncall", &[&["approvals", "approve", &first.id], more].concat(), "y\n").await
    };
    let refused = approve(&["--for", "2h", "--any-input"]).await;
    assert!(refused.stderr.contains("monitor may use kv.set with any input"), "{}", refused.stderr);
    assert!(refused.code == 1 && refused.stderr.contains("for at most 1h"), "{}", refused.stderr);
    let given = approve(&["--for", "30m", "--uses", "2"]).await.stdout;
    assert!(given.contains("monitor may use kv.set on \"a\""), "{given}");
    assert_eq!(gate.receipt(&first).await.get("grant"), None);

    let used = gate.send("monitor", Tools::request("a", 1)).await;
    gate.restart().await;
    let [grant] = &listed(&gate, "backup").await[..] else { panic!() };
    assert_eq!(
        [&grant["used"], &grant["uses"], &grant["target"]],
        [&json!(1), &json!(2), &json!("a")]
    );
    let receipt = gate.receipt(&used).await;
    let named = ["id", "taskId", "granters"].map(|member| &receipt["grant"][member]);
    assert_eq!(named, [&grant["id"], &json!(first.id), &json!(["oncall"])]);
    let data = Tools::request("a", 9).to_string();
    let explained = gate.operate(&["policy", "explain", "--as", "monitor", "--data", &data]).await;
    assert!(explained.stdout.contains("Under: the grant"), "{}", explained.stdout);

    gate.ask(Tools::request("b", 1)).await;
    assert_eq!(gate.send("assistant", Tools::request("a", 1)).await.status.state, AuthRequired);
    assert_completed(&gate.send("monitor", Tools::request("a", 2)).await);
    gate.ask(Tools::request("a", 3)).await;
    assert_eq!((listed(&gate, "oncall").await.len(), tools.calls().len()), (0, 3));

    let report = &gate.operate(&["report", "-o", "json"]).await.json()["skills"]["kv.set"];
    assert_eq!(
        [&report["grantUses"], &report["people"]["approve"], &report["rules"]["edits"]["approved"]],
        [2, 1, 1]
    );
    let trail = gate.operate(&["audit", "list"]).await.stdout;
    assert_eq!(
        ["A grant was made", "under the grant"].map(|words| trail.matches(words).count()),
        [1, 4],
        "each use has a call and an ending"
    );
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

#[tokio::test]
async fn only_those_who_could_have_given_a_grant_can_see_and_revoke_it() {
    let gate = Gate::with_policy(&Tools::start().await.config(TARGET), POLICY).await;
    let id = give(&gate, "a", json!({})).await;
    let revoke = async |who| gate.command(who, &["grants", "revoke", &id], "").await.code;
    for outsider in ["clerk", "stranger"] {
        assert_eq!((listed(&gate, outsider).await.len(), revoke(outsider).await), (0, 1));
    }
    assert_eq!(
        [revoke("monitor").await, revoke("backup").await, revoke("backup").await],
        [1, 0, 1]
    );
    gate.ask(Tools::request("a", 1)).await;
    assert_eq!(gate.audited("revocation").await[0]["by"], "backup");
}

/// A call that is turned away would give that use back.
#[tokio::test]
async fn a_grant_with_no_use_left_can_still_be_revoked() {
    let gate = Gate::with_policy(&Tools::start().await.config(TARGET), POLICY).await;
    let id = give(&gate, "a", json!({ "uses": 1 })).await;
    assert_completed(&gate.send("monitor", Tools::request("a", 1)).await);
    assert_eq!(listed(&gate, "oncall").await.len(), 0);
    assert_eq!(gate.command("oncall", &["grants", "revoke", &id], "").await.code, 0);
    assert_eq!(revocations(&gate).await.len(), 1);
}

#[tokio::test]
async fn a_grant_that_is_revoked_after_a_requests_first_ruling_does_not_run_its_call() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(&format!("{TARGET}{FACT}")), POLICY).await;
    let id = give(&gate, "a", json!({})).await;
    tools.set_mode(Mode::WritesAndHangs);
    let client = gate.client("monitor").await;
    let start = async |value| {
        let request = countersign_protocol::SendMessageRequest::new(Tools::request("a", value));
        client.send(request.return_immediately()).await.unwrap().into_task().unwrap()
    };
    let running = start(0).await;
    tools.wait_for_calls(2).await;
    let queued = start(2).await;
    let says = async |words| gate.current(&queued).await.status.text().contains(words);
    eventually("it waits for the lock", async || says("another change").await).await;
    assert_eq!(gate.command("oncall", &["grants", "revoke", &id], "").await.code, 0);
    tools.set_mode(Mode::Works);
    assert_completed(&gate.ended(&running).await);
    eventually("it waits for approval", async || says("approval by 1 of sre").await).await;
    assert_eq!(tools.calls().len(), 2);
}

#[tokio::test]
async fn a_grant_ends_for_good_when_a_right_its_rule_its_skill_or_its_tool_changes() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(TARGET), POLICY).await;
    let config = gate.read("countersign.toml");
    let demoted = config.replacen("groups = [\"sre\"]", "groups = []", 1);
    for (key, file, changed, usual) in [
        ("a", "countersign.toml", demoted, &*config),
        ("b", "policy.cedar", POLICY.replace("1h", "2h"), POLICY),
    ] {
        give(&gate, key, json!({})).await;
        for text in [&*changed, usual] {
            gate.write(file, text);
            gate.reload().await;
        }
        gate.ask(Tools::request(key, 1)).await;
    }

    give(&gate, "c", json!({})).await;
    tools.set_mode(Mode::Upgraded);
    gate.restart().await;
    gate.ask(Tools::request("c", 1)).await;
    give(&gate, "d", json!({})).await;
    gate.edit_config(TARGET, &format!("{TARGET}fixed.ttl = 1\n"));
    gate.restart().await;
    let expected = [
        "a granter has lost the right to approve it",
        "a rule that allowed it has changed",
        "its tool has changed",
        "the skill has changed",
    ];
    assert_eq!(revocations(&gate).await, expected);
}

#[tokio::test]
async fn a_grant_ends_when_its_granter_comes_back_from_their_provider_without_the_group() {
    let (tools, provider) = (Tools::start().await, Provider::start().await);
    let tables = tools.config(TARGET) + &provider.config();
    let gate = Gate::with_policy(&tables, &POLICY.replace("1h", "7d")).await;
    let as_ann = |groups: &[&str]| provider.token("ann", json!({ "groups": groups }));
    let task = gate.ask(Tools::request("a", 0)).await;
    let vote = http().post(format!("{}/api/approvals/{}/decision", gate.url, task.id));
    let ballot = json!({ "decision": "approve", "digest": digest(&task), "grant": {} });
    let counted = vote.bearer_auth(as_ann(&["sre"])).json(&ballot).send().await.unwrap();
    let grant = counted.json::<Value>().await.unwrap()["grant"].take();
    let [since, until] = ["since", "until"].map(|end| {
        grant[end].as_str().unwrap().parse::<countersign_protocol::Timestamp>().unwrap()
    });
    assert_eq!(until.since(since).as_secs(), 12 * 3600);
    gate.ended(&task).await;

    for (groups, value, state) in [(&["sre", "dba"][..], 1, Completed), (&["dba"], 2, AuthRequired)]
    {
        let inbox = http().get(format!("{}/api/approvals", gate.url));
        inbox.bearer_auth(as_ann(groups)).send().await.unwrap();
        assert_eq!(gate.send("monitor", Tools::request("a", value)).await.status.state, state);
    }
}

#[tokio::test]
async fn a_store_that_is_put_back_from_a_backup_has_no_grants() {
    let mut gate = Gate::with_policy(&Tools::start().await.config(TARGET), POLICY).await;
    give(&gate, "a", json!({})).await;
    let mut restored = gate.serve();
    restored.arg("--restored");
    gate.restart_as(restored).await;
    gate.ask(Tools::request("a", 1)).await;
}

#[tokio::test]
async fn under_a_freeze_a_grant_fills_only_the_policys_seats() {
    let gate = Gate::with_policy(&Tools::start().await.config(TARGET), POLICY).await;
    let id = give(&gate, "a", json!({})).await;
    gate.operate(&["freeze", "--approval", "leads"]).await;
    let held = gate.ask(Tools::request("a", 1)).await;
    assert!(held.status.text().contains("approval by 1 of leads,"), "{}", held.status.text());
    gate.vote("lead", "approve", &held).await.unwrap();
    assert_eq!(gate.receipt(&held).await["grant"]["id"], id);
    gate.operate(&["freeze"]).await;
    assert_eq!(ending(&gate.send("monitor", Tools::request("a", 2)).await).1, "FROZEN");
}

#[tokio::test]
async fn from_the_console_one_approval_lets_a_chat_client_go_on_until_it_is_revoked() {
    let workshop = Workshop::start().await;
    let gate = Gate::with_policy(&workshop.exposed(""), POLICY).await;
    let (chat, browser) =
        (Guest::stateless(&gate, "monitor"), Browser::sign_in(&gate, &token("oncall")).await);
    let form = browser.form_token(&gate).await;
    let approve = async {
        let id = gate.waiting_request().await;
        let shown = gate.api("oncall", &format!("/{id}"), None).await.1;
        for (length, status) in [("soon", 400), ("10m", 303)] {
            let fields = [
                ("form", &*form),
                ("decision", "approve"),
                ("digest", shown["digest"].as_str().unwrap()),
                ("grant", "any"),
                ("grant_for", length),
            ];
            let sent =
                browser.post(&gate, &format!("/requests/{id}"), &fields).send().await.unwrap();
            assert_eq!(sent.status(), status);
            assert_eq!(sent.text().await.unwrap().contains("value=\"soon\""), status == 400);
        }
    };
    tokio::join!(chat.call("write", json!({ "n": 0 })), approve);
    for n in 1..10 {
        assert_ne!(chat.call("write", json!({ "n": n })).await["isError"], true);
    }
    assert_eq!(workshop.calls(), 10);
    assert!(browser.get(&gate, "/grants").await.1.contains("Calls so far: 9"));

    let id = listed(&gate, "oncall").await[0]["id"].as_str().unwrap().to_owned();
    for (form, status, left) in [("forged", 403, 1), (&*form, 303, 0)] {
        let revoked =
            browser.post(&gate, "/grants", &[("form", form), ("grant", &id)]).send().await;
        assert_eq!(
            (revoked.unwrap().status().as_u16(), listed(&gate, "oncall").await.len()),
            (status, left)
        );
    }
}

#[tokio::test]
async fn a_call_that_its_server_turns_away_gives_its_use_back() {
    let workshop = Workshop::start().await;
    let gate = Gate::with_policy(&workshop.exposed(""), POLICY).await;
    let request = |input| json!({ "skill": "shop.write", "input": input });
    let first = gate.ask(request(json!({}))).await;
    let ballot = json!({ "decision": "approve", "grant": { "uses": 1, "anyInput": true } });
    gate.cast("oncall", &first, ballot).await.unwrap();
    let refused = gate.send("monitor", request(json!({ "status": 429 }))).await;
    assert_eq!(ending(&refused).1, "TOOL_UNAVAILABLE");
    assert_eq!(gate.receipt(&refused).await.get("grant"), None);
    assert_completed(&gate.send("monitor", request(json!({ "n": 1 }))).await);
    gate.ask(request(json!({ "n": 2 }))).await;
}
