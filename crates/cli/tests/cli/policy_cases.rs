//! `countersign policy test`.

use serde_json::json;

use crate::support::{CommandOutput, Gate};

/// None of these backends exists, and none of these secrets.
const TABLES: &str = r#"
[policy]
file = "policy.cedar"
time_zone = "Europe/Berlin"
[store]
url = { env = "ABSENT_URL" }
[oidc.corp]
issuer = "https://id.example"
audience = "gate"
[mcp.files]
url = { file = "absent" }
expose = true
read_only = ["read_*"]
hide = ["move_file"]
[programs.ops]
env.KEY = { env = "ABSENT_KEY" }
tools.purge = { command = ["./absent"], input.zone.type = "string", input.depth = { default = 9 } }
[skills.purge]
backend = "ops"
tool = "purge"
target = "zone"
[skills."deploy.status"]
backend = "ops"
platform = "helm"
namespace = "staging"
[agents.billing]
url = "https://billing.example"
token = { file = "absent" }
"#;

const POLICY: &str = r#"
@id("reads") permit (principal, action in Action::"files", resource) when { context.read_only };
@id("writes") @approval("sre or leads") @grant("1h")
permit (principal in Group::"bots", action in Action::"files", resource)
unless { context.read_only };
@id("purge") permit (principal, action == Action::"purge", resource == Target::"eu")
when { context.input.depth < 5 && context.local.hour == 2 };
permit (principal, action == Action::"deploy.status", resource == Target::"web")
when { context.facts.namespace == "staging" };
permit (principal, action == Action::"billing", resource) when { context.input.text like "What*" };
"#;

async fn test(cases: &str) -> CommandOutput {
    let gate = Gate::configure(TABLES);
    std::fs::remove_file(gate.path("monitor.token")).unwrap();
    gate.write("policy.cedar", POLICY);
    gate.write("cases.toml", cases);
    let ran = gate.operate(&["policy", "test", "cases.toml", "-o", "json"]).await;
    assert!(!gate.path("countersign-state").exists());
    ran
}

fn cases<'a>(rows: impl IntoIterator<Item = &'a str>) -> String {
    let case = |row: &str| match row.starts_with("as ") {
        true => format!("{{ {row} }},\n"),
        false => format!("{{ as = 'monitor', {row} }},\n"),
    };
    format!("case = [\n{}]", rows.into_iter().map(case).collect::<String>())
}

#[tokio::test]
async fn every_kind_of_skill_and_caller_is_tested_with_no_backend_and_no_secret() {
    let rows = [
        "skill = 'files.read_file', expect = 'run', rules = ['reads']",
        "skill = 'files/resources', input.uri = 'file:///a', expect = 'run'",
        "skill = 'files.write', expect = 'wait', seats = 'leads or sre', grant = '60m'",
        "as = 'assistant', skill = 'files.write', expect = 'reject', rules = []",
        "as = 'oncall', skill = 'files.read_file', expect = 'reject'",
        "as = 'https://id.example#7', groups = ['bots'], skill = 'files.write', expect = 'wait'",
        "skill = 'purge', input.zone = 'eu', expect = 'reject'",
        "skill = 'purge', input = { zone = 'eu', depth = 1.0 }, \
         at = 2026-01-05T02:00:00, expect = 'run'",
        "skill = 'purge', input = { zone = 'eu', depth = 1 }, \
         at = '2026-10-25T02:30+01:00', expect = 'run'",
        "skill = 'purge', input = { zone = 'eu', depth = 1.5 }, expect = 'error'",
        "skill = 'deploy.status', input.service = 'web', expect = 'run'",
        "skill = 'billing', input.text = 'What is due?', expect = 'run'",
    ];
    let ran = test(&cases(rows)).await;
    assert_eq!((ran.code, ran.json()), (0, json!({ "passed": rows.len(), "failures": [] })));
}

#[tokio::test]
async fn each_difference_and_each_mistake_fails_its_case_and_says_where_and_why() {
    let shallow = "skill = 'purge', input = { zone = 'eu', depth = 1 }, expect = 'run'";
    let rows = [
        ("skill = 'files.write', expect = 'run'", "but it waits for 1 of sre or 1 of leads"),
        ("skill = 'files.write', expect = 'wait', seats = 'sre'", "it to wait for sre"),
        ("skill = 'files.write', expect = 'wait', grant = 'none'", "a grant of up to 1h"),
        ("skill = 'files.write', expect = 'wait', rules = ['reads']", "by [\"writes\"]"),
        (
            "skill = 'purge', input = { zone = 'eu', depth = 1.5 }, expect = 'reject'",
            "POLICY_ERROR",
        ),
        (shallow, "give it an `at`"),
        (&format!("{shallow}, at = 2026-07-01T02:00:00Z"), "Wed 2026-07-01 04:00 CEST"),
        (&format!("{shallow}, at = 2026-10-25T02:30:00"), "skip or repeat"),
        (&format!("{shallow}, at = 'soon'"), "expected a time"),
        ("skill = 'purg', expect = 'reject'", "did you mean `purge`?"),
        ("skill = 'files.move_file', expect = 'reject'", "there is no skill"),
        ("as = 'monitr', skill = 'purge', expect = 'reject'", "did you mean `monitor`?"),
        ("skill = 'files.read_file', expect = 'run', seats = 'sre'", "go only with"),
    ];
    let ran = test(&cases(rows.map(|(row, _)| row))).await;
    let failures = ran.json()["failures"].as_array().unwrap().clone();
    assert_eq!((ran.code, failures.len()), (1, rows.len()), "{}", ran.stdout);
    for ((failure, (_, words)), line) in failures.iter().zip(rows).zip(2..) {
        assert_eq!(failure["at"], format!("cases.toml:{line}:1"));
        assert!(failure["problem"].as_str().unwrap().contains(words), "{failure}");
    }
}

#[tokio::test]
async fn a_file_with_no_case_or_an_unknown_key_fails() {
    for (text, words) in [
        ("# Soon", "there are no cases"),
        (&cases(["skill = 'purge', expect = 'reject', seat = 'sre'"]), "did you mean `seats`?"),
        (&cases(["skill = 'purge', expect = 'deny'"]), "unknown value `deny`"),
    ] {
        let ran = test(text).await;
        assert!(ran.code == 1 && ran.stderr.contains(words), "{}", ran.stderr);
    }
}
