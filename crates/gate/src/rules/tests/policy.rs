//! Reading a policy, and asking it.

use countersign_protocol::Timestamp;
use countersign_trust::Identity;
use serde_json::{Value, json};

use super::scene::ALLOW;
use crate::model::{Plan, Reason, TargetNames};
use crate::rules::SkillProfile;
use crate::rules::policy::{Forecast, KnownNames, Policy, PolicyAnswer, Question};
use crate::rules::profile::{is_known, names_skill};

fn names() -> KnownNames<'static> {
    KnownNames {
        skills: vec!["scale".into()],
        callers: vec!["monitor"],
        groups: vec!["bots"],
        ..KnownNames::default()
    }
}

fn plan(input: Value) -> Plan {
    Plan { skill: "scale".into(), target: Some("web".into()), input, ..Plan::default() }
}

/// The answer to `monitor`, who is in `bots`, for a skill whose target is named by `service`.
fn ask(source: &str, plan: &Plan, target_names: Option<&TargetNames>) -> PolicyAnswer {
    let skill = &SkillProfile { target_argument: Some("service"), ..SkillProfile::default() };
    let requester = &Identity::new("monitor").with_groups(["bots"]);
    let policy = Policy::parse(source, &names()).unwrap();
    Question { skill, requester, plan, target_names, now: Timestamp::default() }.ask(Some(&policy))
}

/// The seats in words, or the reason for rejecting.
fn decide(source: &str, input: Value) -> Result<String, Reason> {
    let seats = ask(source, &plan(input), None).seats;
    seats.map(|seats| seats.to_string()).map_err(|ending| ending.reason)
}

#[test]
fn a_policy_reads_the_target_the_input_and_the_facts() {
    let policy = r#"permit (principal, action, resource)
        when { context.facts.current == "open" && context.input.value < 5 };
        forbid (principal, action, resource == Target::"vault");"#;
    for (target, value, current, is_permitted) in [
        ("web", 4, Some("open"), true),
        ("web", 5, Some("open"), false),
        ("web", 4, Some("shut"), false),
        ("web", 4, None, false),
        ("vault", 4, Some("open"), false),
    ] {
        let mut plan = Plan { target: Some(target.into()), ..plan(json!({ "value": value })) };
        plan.facts.insert("current".into(), current.into());
        assert_eq!(ask(policy, &plan, None).seats.is_ok(), is_permitted, "{plan:?}");
    }
}

#[test]
fn a_plain_permit_does_not_lift_another_permits_approval() {
    let gated = r#"@approval("2 of sre") permit
        (principal in Group::"bots", action == Action::"scale", resource == Target::"web");"#;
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
fn whole_and_fractional_amounts_compare_alike_and_none_is_rounded_or_left_out() {
    let policy = format!(
        r#"{ALLOW} forbid (principal, action, resource) when {{
            context.decimals has order.amount
                && context.decimals.order.amount.greaterThan(decimal("100.0"))
        }};"#
    );
    let (denied, error) = (Err(Reason::PolicyDenied), Err(Reason::PolicyError));
    for (amount, expected) in [
        (json!(20), Ok(())),
        (json!(20.5), Ok(())),
        (json!(100), Ok(())),
        (json!(-7), Ok(())),
        (json!(100.0001), denied),
        (json!(101), denied),
        (json!(899_999_999_999_999_u64), denied),
        (json!(100.00001), error),
        (json!(1e-9), error),
        (json!(9_007_199_254_740_991_u64), error),
        (json!("20"), error),
    ] {
        let ruling = decide(&policy, json!({ "order": { "amount": amount } }));
        assert_eq!(ruling.map(drop), expected, "{amount}");
    }
}

#[test]
fn a_policy_that_names_no_new_member_gets_the_context_that_it_always_had() {
    let policy = r#"permit (principal, action, resource)
        when {
            context == { input: { n: 20, part: decimal("0.5") }, facts: {}, read_only: false }
        };"#;
    assert_eq!(decide(policy, json!({ "n": 20, "part": 0.5 })), Ok(String::new()));
}

#[test]
fn the_targets_text_can_be_matched_and_is_absent_where_there_is_no_target() {
    let policy = r#"permit (principal, action, resource) when { context.target like "w*" };"#;
    let reason = |target: Option<&str>| {
        let plan = Plan { target: target.map(Into::into), ..plan(json!({})) };
        ask(policy, &plan, None).seats.err().map(|ending| ending.reason)
    };
    let expected = [None, Some(Reason::PolicyDenied), Some(Reason::PolicyError)];
    assert_eq!([Some("web"), Some("db"), None].map(reason), expected);
}

#[test]
fn a_denial_names_the_groups_that_would_have_been_asked_and_no_others() {
    let policy = r#"@approval("sre or leads") permit (principal, action, resource == Target::"web")
            when { context.local.hour == 9 };
        @approval("dba") permit (principal, action, resource == Target::"db");"#;
    assert_eq!(ask(policy, &plan(json!({})), None).overruled, ["leads", "sre"]);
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
        (r#"@grant("1h") permit (principal, action, resource);"#, "@grant", "add `@approval`"),
        (
            r#"@approval("sre") @grant("1h, anything") permit (principal, action, resource);"#,
            "@grant",
            "1h, any input",
        ),
        (r#"@approval("sre") @grant permit (principal, action, resource);"#, "@grant", "1h"),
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

/// The forecast for the target `web`, with the fact `size` unread. With `has_other_name`, the
/// target's id is unread too.
fn forecast(source: &str, has_other_name: bool) -> &'static str {
    let skill = &SkillProfile {
        facts_schema: json!({ "properties": { "size": {} } }),
        target_argument: has_other_name.then_some("service"),
        ..SkillProfile::default()
    };
    let plan = &plan(json!({ "service": "web", "replicas": 3 }));
    let question = Question {
        skill,
        requester: &Identity::new("monitor"),
        plan,
        target_names: None,
        now: Timestamp::default(),
    };
    match question.forecast(Some(&Policy::parse(source, &names()).unwrap())) {
        Forecast::Rejects(answer) => match answer.seats.unwrap_err().reason {
            Reason::PolicyError => "errs",
            _ => "denies",
        },
        Forecast::Permits => "permits",
        Forecast::Depends => "depends",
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
        assert_eq!(forecast(&format!("permit {rule}"), false), as_permit, "permit {condition}");
        assert_eq!(
            forecast(&format!("{ALLOW} forbid {rule}"), false),
            as_forbid,
            "forbid {condition}"
        );
    }
}

#[test]
fn a_rule_about_another_target_may_be_about_this_ones_other_name() {
    for (rule, expected) in [
        (r#"resource == Target::"web")"#, "denies"),
        (r#"resource) when { context.input.service == "web" }"#, "denies"),
        (r#"resource == Target::"srv-1")"#, "depends"),
        (r#"resource) unless { context.input.service like "staging-*" }"#, "depends"),
        (r#"resource) unless { context.decimals.service like "staging-*" }"#, "depends"),
        (r#"resource) when { context.target like "srv-*" }"#, "depends"),
        (r#"resource) when { context.input.replicas > 5 }"#, "permits"),
    ] {
        assert_eq!(
            forecast(&format!("{ALLOW} forbid (principal, action, {rule};"), true),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn a_rule_that_quotes_an_id_is_about_the_name() {
    let source = r#"@approval("sre") permit (principal, action, resource == Target::"srv-1");
        forbid (principal, action, resource) unless { context.input.service == "srv-1" };"#;
    let target_names = TargetNames { id: "srv-1".into(), name: "web".into() };
    for asked_as in ["web", "srv-1"] {
        let plan = Plan { target: Some(asked_as.into()), ..plan(json!({ "service": asked_as })) };
        let answer = ask(source, &plan, Some(&target_names));
        assert_eq!(answer.seats.unwrap().to_string(), "1 of sre");
        assert_eq!(answer.rules, ["line 1"]);
    }
}

#[test]
fn a_backends_wildcard_covers_its_own_skills_and_no_others() {
    let known = ["scale", "files.*"];
    for (name, expected) in [
        ("files.write", true),
        ("files.a.b/c", true),
        ("files/resources", true),
        ("files.*", true),
        ("files.read_*", false),
        ("files/other", false),
        ("files", false),
        ("filesystem.write", false),
    ] {
        assert_eq!(is_known(name, known), expected, "{name}");
    }
    let holder = Identity::new("ann").with_scopes(["skill:files.*"]);
    for is_grouped in [true, false] {
        let (id, backend) =
            ("files.write".into(), if is_grouped { "files" } else { "other" }.into());
        let skill = SkillProfile { id, backend, is_grouped, ..SkillProfile::default() };
        assert_eq!(skill.is_open_to(&holder), is_grouped);
        assert_eq!(names_skill("files.*", &skill.id, &skill.backend), is_grouped);
    }
}
