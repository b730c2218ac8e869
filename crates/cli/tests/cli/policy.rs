//! Trying a policy before it acts.

use countersign_protocol::TaskState::Completed;
use serde_json::json;

use crate::support::{ALLOW_ALL, Gate, Provider, Tools, ending, needing};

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
