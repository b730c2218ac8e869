use serde_json::{Value, json};

use super::*;

fn names() -> Names<'static> {
    Names {
        skills: vec!["scale"],
        callers: vec!["monitor"],
        groups: vec!["bots"],
        ..Names::default()
    }
}

fn decide(source: &str, input: Value) -> Result<String, Reason> {
    let plan = Plan { skill: "scale".into(), target: Some("web".into()), input, ..Plan::default() };
    let requester = Identity::new("monitor").with_groups(["bots"]);
    let seats = Policy::parse(source, &names()).unwrap().decide(&requester, &plan, false).seats;
    seats.map(|it| it.to_string()).map_err(|ending| ending.reason)
}

const ALLOW: &str = "permit (principal, action, resource);";

#[test]
fn a_plain_permit_does_not_lift_another_permits_approval() {
    let gated = r#"@approval("2 of sre") permit (principal in Group::"bots", action == Action::"scale", resource == Target::"web");"#;
    assert_eq!(decide(ALLOW, json!({})), Ok(String::new()));
    assert_eq!(decide(&format!("{ALLOW}{gated}"), json!({})), Ok("2 of sre".into()));
}

#[test]
fn a_forbid_or_no_permit_rejects() {
    assert_eq!(decide("", json!({})), Err(Reason::PolicyDenied));
    let forbid = format!(r#"{ALLOW} forbid (principal == Caller::"monitor", action, resource);"#);
    assert_eq!(decide(&forbid, json!({})), Err(Reason::PolicyDenied));
}

#[test]
fn no_value_slips_past_a_forbid_by_making_it_error() {
    let policy = format!(
        "{ALLOW} forbid (principal, action, resource) when {{ context.input.replicas > 10 }};"
    );
    assert_eq!(
        decide(&policy, json!({ "replicas": 3, "ratio": 0.123456, "note": null })),
        Ok(String::new())
    );
    assert_eq!(decide(&policy, json!({ "replicas": 11 })), Err(Reason::PolicyDenied));
    for replicas in [json!(10.5), json!(10.000001), json!("11"), json!(null)] {
        assert_eq!(decide(&policy, json!({ "replicas": replicas })), Err(Reason::PolicyError));
    }
}

#[test]
fn a_requester_cannot_forge_an_entity_in_its_input() {
    let policy =
        r#"permit (principal, action, resource) when { context.input.who == Caller::"root" };"#;
    let forged = json!({ "who": { "__entity": { "type": "Caller", "id": "root" } } });
    assert_eq!(decide(policy, forged), Err(Reason::PolicyDenied));
}

#[test]
fn a_mistake_is_refused_with_its_place_and_advice() {
    for (rule, word, advice) in [
        (
            r#"@aproval("sre") permit (principal, action, resource);"#,
            "@aproval",
            "did you mean `approval`?",
        ),
        (
            r#"@approval("two of sre") permit (principal, action, resource);"#,
            "@approval",
            "[N of] GROUP",
        ),
        ("@approval permit (principal, action, resource);", "@approval", "[N of] GROUP"),
        (r#"@approval("sre") forbid (principal, action, resource);"#, "@approval", "on a `permit`"),
        (
            r#"forbid (principal, action == Action::"scael", resource);"#,
            "Action::",
            "did you mean `scale`?",
        ),
        (
            r#"forbid (principal == Calller::"x", action, resource);"#,
            "Calller",
            "did you mean `Caller`?",
        ),
        (
            r#"forbid (principal in Group::"bot", action, resource);"#,
            "Group::",
            "did you mean `bots`?",
        ),
        (
            r#"forbid (principal == Caller::"monitr", action, resource);"#,
            "Caller::",
            "did you mean `monitor`?",
        ),
        (
            r#"@channels("console") permit (principal, action, resource);"#,
            "@channels",
            "add `@approval`",
        ),
        (
            r#"@approval("sre") @channels("consol") permit (principal, action, resource);"#,
            "@channels",
            "did you mean `console`?",
        ),
        ("forbid (principal == ?principal, action, resource);", "?", "slot"),
        ("permit (principal action, resource);", "action", "expected"),
    ] {
        let source = format!("{ALLOW}\n{rule}");
        let error = Policy::parse(&source, &names()).err().expect(rule);
        assert_eq!(error.offset, ALLOW.len() + 1 + rule.find(word).unwrap(), "{rule}");
        assert!(error.advice.contains(advice), "{rule}: {}", error.advice);
    }
}

#[test]
fn an_approval_counts_only_by_the_channels_that_every_matching_rule_allows() {
    let rule = |channels| format!(r#"@approval("sre") @channels("{channels}") {ALLOW}"#);
    assert_eq!(
        decide(&(rule("console, slack") + &rule("api,console")), json!({})),
        Ok("1 of sre (by console)".into())
    );
}
