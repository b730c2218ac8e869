//! Who can approve what, and what an approval covers.

use std::time::Duration;

use countersign_protocol::{ErrorKind, Message, TaskState::*};
use countersign_trust::digest;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{
    FACT, Gate, Mode, NO_RATE_LIMIT, Tools, Winner, artifact, assert_completed, ending, eventually,
    needing, race_both_ways, with_timeout,
};

const TWO_SRE: &str = r#"@approval("2 of sre") permit (principal, action, resource);"#;

#[tokio::test]
async fn a_requester_cannot_approve_even_with_the_approve_scope() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let task = gate.send("lead", Tools::request("a", 1)).await;
    assert_eq!(gate.vote("lead", "approve", &task).await, Err("OWN_REQUEST".into()));
    assert_eq!(gate.vote("monitor", "approve", &task).await, Err("PERMISSION_DENIED".into()));
    assert_eq!(gate.vote("nobody", "approve", &task).await, Err("UNAUTHENTICATED".into()));
    assert_eq!(gate.vote("stranger", "approve", &task).await, Err("TASK_NOT_FOUND".into()));
    for (identity, waiting) in [("lead", 0), ("stranger", 0), ("oncall", 1)] {
        assert_eq!(
            gate.api(identity, "", None).await.1["approvals"].as_array().unwrap().len(),
            waiting,
            "{identity}"
        );
    }
    assert_eq!(
        gate.client("lead").await.get_task(&task.id).await.unwrap().status.state,
        AuthRequired
    );
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn a_decision_names_the_digest_of_the_plan_that_was_shown() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let (task, other) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("a", 1)).await);
    let (_, shown) = gate.api("oncall", &format!("/{}", task.id), None).await;
    assert_eq!(&shown["plan"], artifact(&task, "plan"));
    assert_eq!(shown["digest"], digest::of(&shown["plan"]));

    let decide =
        async |ballot| gate.api("oncall", &format!("/{}/decision", other.id), Some(ballot)).await;
    let (_, refusal) = decide(json!({ "decision": "approve", "digest": shown["digest"] })).await;
    assert_eq!(refusal["error"]["reason"], "DIGEST_MISMATCH");
    assert_eq!(decide(json!({ "decision": "approve" })).await.0, 400);
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn of_approvals_that_race_one_wins_and_one_call_is_made() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config(NO_RATE_LIMIT)).await;
    let mut rounds = 0;
    race_both_ways(async |head_start| {
        rounds += 1;
        let task = gate.ask(Tools::request("a", rounds)).await;
        let approve = |voters: [&'static str; 3]| {
            join_all(voters.map(|voter| gate.vote(voter, "approve", &task)))
        };
        let (left, right) = head_start
            .join(approve(["oncall", "oncall", "lead"]), approve(["backup", "backup", "clerk"]))
            .await;
        assert_eq!(left.iter().chain(&right).flatten().count(), 1, "{left:?} {right:?}");
        assert_completed(&gate.ended(&task).await);
        assert_eq!(tools.calls().len(), rounds);
        if left.contains(&Ok(())) { Winner::Left } else { Winner::Right }
    })
    .await;
}

#[tokio::test]
async fn when_an_approval_races_a_cancel_the_call_is_made_only_if_the_cancel_was_refused() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config(NO_RATE_LIMIT)).await;
    let client = gate.client("monitor").await;
    let mut rounds = 0;
    race_both_ways(async |head_start| {
        rounds += 1;
        let key = format!("k{rounds}");
        let task = gate.ask(Tools::request(&key, 1)).await;
        let (canceled, _) =
            head_start.join(client.cancel(&task.id), gate.vote("oncall", "approve", &task)).await;
        let outcome = (gate.ended(&task).await.status.state, tools.calls_for(&key));
        match canceled {
            Ok(_) => {
                assert_eq!(outcome, (Canceled, 0));
                Winner::Left
            }
            Err(refusal) => {
                assert_eq!(refusal.kind(), Some(ErrorKind::TaskNotCancelable));
                assert_eq!(outcome, (Completed, 1));
                Winner::Right
            }
        }
    })
    .await;
}

/// The expiry is a timer, so each round takes as long as the expiry, and `race_both_ways` would be
/// slow. Instead the rounds run in batches, with head starts spread from zero up to a maximum. The
/// maximum doubles after each batch, until both outcomes have been seen.
#[tokio::test]
async fn when_an_approval_races_the_expiry_the_task_either_expires_uncalled_or_completes() {
    const EXPIRY: Duration = Duration::from_secs(2);
    const BATCH: u32 = 12;
    let tools = Tools::start().await;
    let config = format!("{NO_RATE_LIMIT}\n[policy]\nexpiry = \"{}s\"", EXPIRY.as_secs());
    let gate = Gate::start(&tools.config(&config)).await;
    let race = async |key: String, head_start: Duration| {
        let task = gate.send("monitor", Tools::request(&key, 1)).await;
        sleep(EXPIRY - head_start).await;
        let counted = task.status.state == AuthRequired
            && gate.vote("oncall", "approve", &task).await.is_ok();
        let ended = gate.ended(&task).await;
        match tools.calls_for(&key) {
            0 => assert_eq!(ending(&ended), (Rejected, "APPROVAL_EXPIRED", "no")),
            calls => assert_eq!((calls, counted, ended.status.state), (1, true, Completed)),
        }
        ended.status.state
    };
    let (mut seen, mut max_head_start) = (Vec::new(), Duration::from_millis(400));
    with_timeout(async {
        while !(seen.contains(&Completed) && seen.contains(&Rejected)) {
            let batch = (0..BATCH).map(|round| {
                race(format!("k{}-{round}", seen.len()), max_head_start * round / BATCH)
            });
            seen.extend(join_all(batch).await);
            max_head_start = EXPIRY.min(max_head_start * 2);
        }
    })
    .await;
}

#[tokio::test]
async fn a_cancel_is_refused_once_the_call_has_begun() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    tools.set_mode(Mode::WritesAndHangs);
    gate.vote("oncall", "approve", &task).await.unwrap();
    tools.wait_for_calls(1).await;
    assert_eq!(
        gate.client("monitor").await.cancel(&task.id).await.unwrap_err().kind(),
        Some(ErrorKind::TaskNotCancelable)
    );
    tools.set_mode(Mode::Works);
    assert_completed(&gate.ended(&task).await);
}

#[tokio::test]
async fn a_message_to_the_waiting_task_is_answered_and_changes_nothing() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    for message in [Message::from("approved, go ahead"), Tools::request("a", 666).into()] {
        let answer = gate.send("monitor", task.follow_up(message)).await;
        assert_eq!((answer.status.state, &answer.artifacts), (AuthRequired, &task.artifacts));
    }
    assert_eq!(tools.calls().len(), 0);
    assert_completed(&gate.approve_and_wait(&task).await);
    assert_eq!(tools.values.lock()["a"], 1);
}

#[tokio::test]
async fn a_changed_fact_makes_the_plan_stale() {
    let tools = Tools::start().await;
    tools.values.lock().insert("a".into(), "old".into());
    let gate = Gate::start(&tools.config(FACT)).await;
    let task = gate.ask(Tools::request("a", "new")).await;
    assert_eq!(artifact(&task, "plan")["facts"], json!({ "current": "old" }));
    tools.values.lock().insert("a".into(), "hotfix".into());
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Failed, "PLAN_STALE", "no"));
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn a_second_request_for_a_waiting_change_names_the_first_only_to_its_owner() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("target = \"key\"")).await;
    let first = gate.ask(Tools::request("a", 1)).await;
    for (identity, may_see) in [("monitor", true), ("assistant", false)] {
        let second = gate.send(identity, Tools::request("a", 1)).await;
        assert_eq!(ending(&second), (Rejected, "DUPLICATE_REQUEST", "no"));
        assert_eq!(serde_json::to_string(&second).unwrap().contains(&first.id), may_see);
    }
    assert_completed(&gate.approve_and_wait(&first).await);
    assert_eq!(tools.calls().len(), 1);

    // A request that has ended, in any way, does not make a later one a duplicate.
    let later = gate.ask(Tools::request("a", 1)).await;
    gate.client("monitor").await.cancel(&later.id).await.unwrap();
    gate.ask(Tools::request("a", 1)).await;
}

#[tokio::test]
async fn a_waiting_request_does_not_block_a_permitted_one_and_does_not_repeat_it() {
    let tools = Tools::start().await;
    let policy = r#"permit (principal == Caller::"lead", action, resource);
                    @approval("sre") permit (principal in Group::"bots", action, resource);"#;
    let gate = Gate::with_policy(&tools.config("target = \"key\""), policy).await;
    let waiting = gate.ask(Tools::request("a", 1)).await;
    assert_completed(&gate.send("lead", Tools::request("a", 1)).await);
    assert_completed(&gate.send("lead", Tools::request("a", 2)).await);
    assert_eq!(
        ending(&gate.approve_and_wait(&waiting).await),
        (Rejected, "DUPLICATE_REQUEST", "no")
    );
    assert_eq!(tools.calls().len(), 2);
}

#[tokio::test]
async fn a_private_fact_is_shown_to_approvers_and_not_to_the_requester() {
    let tools = Tools::start().await;
    tools.values.lock().insert("a".into(), "old".into());
    let gate =
        Gate::start(&tools.config(&FACT.replace("pointer", "private = true, pointer"))).await;
    let task = gate.ask(Tools::request("a", "new")).await;
    assert_eq!(artifact(&task, "plan")["facts"]["current"], "[hidden]");
    assert_eq!(
        gate.api("oncall", &format!("/{}", task.id), None).await.1["plan"]["facts"]["current"],
        "old"
    );
    assert_completed(&gate.approve_and_wait(&task).await);
}

#[tokio::test]
async fn a_target_takes_one_change_at_a_time() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("target = \"key\"")).await;
    let (first, second) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("a", 2)).await);
    tools.set_mode(Mode::WritesAndHangs);
    gate.vote("oncall", "approve", &first).await.unwrap();
    tools.wait_for_calls(1).await;
    assert_eq!(
        ending(&gate.send("monitor", Tools::request("a", 1)).await),
        (Rejected, "DUPLICATE_REQUEST", "no")
    );
    gate.vote("oncall", "approve", &second).await.unwrap();
    eventually("the second waits", async || {
        gate.current(&second).await.status.text().contains("another change")
    })
    .await;
    assert_eq!(tools.calls().len(), 1);
    tools.set_mode(Mode::Works);
    assert_completed(&gate.ended(&second).await);
    assert_eq!(tools.values.lock()["a"], 2);
}

#[tokio::test]
async fn a_vote_towards_a_quorum_survives_a_restart() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(""), TWO_SRE).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.vote("backup", "approve", &task).await.unwrap();
    gate.restart().await;
    assert_eq!(gate.vote("backup", "approve", &task).await, Err("ALREADY_VOTED".into()));
    assert!(gate.current(&task).await.status.text().contains("1 of sre"));
    assert_eq!(tools.calls().len(), 0);
    assert_completed(&gate.approve_and_wait(&task).await);
}

#[tokio::test]
async fn todays_rights_and_policy_decide_not_those_at_the_time_of_the_vote() {
    let tools = Tools::start().await;
    let mut gate = Gate::with_policy(&tools.config(""), TWO_SRE).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    gate.vote("lead", "approve", &task).await.unwrap();
    gate.edit_config(r#"["sre", "leads"]"#, r#"["leads"]"#);
    gate.restart().await;
    gate.vote("backup", "approve", &task).await.unwrap();
    assert_eq!(gate.current(&task).await.status.state, AuthRequired);

    gate.write("policy.cedar", &format!("{TWO_SRE} forbid (principal, action, resource);"));
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&task).await), (Rejected, "POLICY_DENIED", "no"));
    assert_eq!(tools.calls().len(), 0);
}

#[tokio::test]
async fn policy_reads_the_input_and_the_facts_but_never_the_claims() {
    let tools = Tools::start().await;
    tools.values.lock().extend([("free".into(), "open".into()), ("taken".into(), "shut".into())]);
    let policy = r#"permit (principal, action == Action::"kv.set", resource)
            when { context.facts.current == "open" && context.input.value < 5 };
        permit (principal, action, resource) when { context has reason || context has evidence };"#;
    let gate = Gate::with_policy(&tools.config(&format!("target = \"key\"\n{FACT}")), policy).await;
    let mut request = Tools::request("taken", 1);
    (request["reason"], request["evidence"]) = ("trust me".into(), json!({ "current": "open" }));
    assert_eq!(ending(&gate.send("monitor", request).await), (Rejected, "POLICY_DENIED", "no"));
    assert_eq!(tools.calls().len(), 0);
    assert_completed(&gate.send("monitor", Tools::request("free", 4)).await);
}

#[tokio::test]
async fn an_optional_fact_with_a_wrong_pointer_ends_the_task_instead_of_guarding_nothing() {
    let tools = Tools::start().await;
    let gate =
        Gate::start(&tools.config(&FACT.replace("\"/value\"", "\"/valeu\", optional = true")))
            .await;
    assert_eq!(
        ending(&gate.send("monitor", Tools::request("a", 1)).await),
        (Failed, "FACTS_UNAVAILABLE", "no")
    );
}

#[tokio::test]
async fn a_plan_survives_its_credentials_rotation_and_not_a_change_to_another_credential() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(""));
    gate.edit_config("[mcp.kv]", "[mcp.kv]\ntoken = { file = \"staging\" }");
    gate.write("staging", "first-of-staging");
    gate.write("production", "first-of-production");
    gate.restart().await;
    let (one, other) =
        (gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await);
    gate.write("staging", "second-of-staging");
    gate.restart().await;
    assert_completed(&gate.approve_and_wait(&one).await);
    gate.edit_config("\"staging\"", "\"production\"");
    gate.restart().await;
    assert_eq!(ending(&gate.approve_and_wait(&other).await).1, "PLAN_STALE");
}

#[tokio::test]
async fn a_request_that_is_never_corrected_expires() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("[policy]\nexpiry = \"200ms\"")).await;
    let task = gate.send("monitor", "prose").await;
    eventually("it ends", async || ending(&gate.current(&task).await).1 == "APPROVAL_EXPIRED")
        .await;
}

#[tokio::test]
async fn a_request_does_not_exist_for_an_approver_who_was_not_asked() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config(""), &needing("leads")).await;
    let task = gate.ask(Tools::request("a", 1)).await;
    assert_eq!(
        gate.api("oncall", &format!("/{}", task.id), None).await,
        gate.api("oncall", "/absent", None).await
    );
}
