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

/// With the fact `size` unread, for the target `web`, and with its other spelling unread if `spelled`.
fn foresee(source: &str, spelled: bool) -> &'static str {
    let input = json!({ "service": "web", "replicas": 3 });
    let plan = Plan { skill: "scale".into(), target: Some("web".into()), input, ..Plan::default() };
    let unread = Unread { facts: &["size"], spelling_of: spelled.then_some("service") };
    match Policy::parse(source, &names()).unwrap().foresee(
        &Identity::new("monitor"),
        &plan,
        unread,
        false,
    ) {
        Outlook::Rejects(judgement)
            if judgement.seats.as_ref().is_err_and(|it| it.reason == Reason::PolicyError) =>
        {
            "errs"
        }
        Outlook::Rejects(_) => "denies",
        Outlook::Permits => "permits",
        Outlook::Depends => "depends",
    }
}

#[test]
fn a_rule_is_settled_without_facts_wherever_its_other_parts_settle_it() {
    let big = "context.facts.size > 9";
    for (condition, as_permit, as_forbid) in [
        (big.to_owned(), "depends", "depends"),
        ("context.facts has size".into(), "depends", "depends"),
        ("context has facts.size".into(), "depends", "depends"),
        ("context.facts == {}".into(), "depends", "depends"),
        ("context.facts has other".into(), "denies", "permits"),
        (format!("{big} && context.input.replicas > 5"), "denies", "permits"),
        (format!("{big} || context.input.replicas < 5"), "permits", "denies"),
        (format!("!({big} && principal in Group::\"bots\")"), "permits", "denies"),
        (format!("if {big} then false else context.input.replicas == 0"), "denies", "permits"),
        (format!("if context.input.replicas == 3 then {big} else false"), "depends", "depends"),
        (format!("context.input.absent > 1 && {big}"), "errs", "errs"),
    ] {
        let rule = format!("(principal, action, resource) when {{ {condition} }};");
        assert_eq!(foresee(&format!("permit {rule}"), false), as_permit, "permit {condition}");
        assert_eq!(
            foresee(&format!("{ALLOW} forbid {rule}"), false),
            as_forbid,
            "forbid {condition}"
        );
    }
}

#[test]
fn a_rule_about_another_target_may_be_about_this_ones_other_spelling() {
    for (rule, expected) in [
        (r#"resource == Target::"web")"#, "denies"),
        (r#"resource) when { context.input.service == "web" }"#, "denies"),
        (r#"resource == Target::"srv-1")"#, "depends"),
        (r#"resource) unless { context.input.service like "staging-*" }"#, "depends"),
        (r#"resource) when { context.input.replicas > 5 }"#, "permits"),
    ] {
        assert_eq!(
            foresee(&format!("{ALLOW} forbid (principal, action, {rule};"), true),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn a_rule_that_quotes_an_id_is_about_the_name() {
    let source = r#"@approval("sre") permit (principal, action, resource == Target::"srv-1");
        forbid (principal, action, resource) unless { context.input.service == "srv-1" };"#;
    let spellings = Spellings { id: "srv-1".into(), name: "web".into() };
    let policy = Policy::parse(source, &names()).unwrap().respelled(&spellings).unwrap();
    let input = json!({ "service": "web" });
    let plan = Plan { skill: "scale".into(), target: Some("web".into()), input, ..Plan::default() };
    let judgement = policy.decide(&Identity::new("monitor"), &plan, false);
    assert_eq!(
        (judgement.seats.unwrap().to_string(), judgement.rules),
        ("1 of sre".into(), vec!["line 1".to_owned()])
    );
}
