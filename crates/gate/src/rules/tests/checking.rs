//! What `policy check` finds.

use std::sync::Arc;

use serde_json::json;

use crate::rules::SkillProfile;
use crate::rules::policy::{Finding, KnownNames, Policy};

/// `refund` has a target, and `ping` has none.
fn check(rule: &str) -> Vec<Finding> {
    let input_schema = json!({
        "properties": {
            "amount": { "type": "number" },
            "tip": { "anyOf": [{ "type": "number" }, { "type": "null" }] },
            "count": { "type": "integer" },
            "order": { "type": "string" },
            "tags": { "type": "array" },
            "other": {},
        },
        "required": ["amount", "count", "order", "tags", "other"],
    });
    let skill = |id: &str, has_target| {
        let (id, input_schema) = (id.to_owned(), input_schema.clone());
        (id.clone(), Arc::new(SkillProfile { id, has_target, input_schema, ..Default::default() }))
    };
    let skills = vec!["refund".into(), "ping".into()];
    let names =
        KnownNames { skills, groups: vec!["x"], callers: vec!["a", "b"], ..Default::default() };
    let source = format!("{rule}\npermit (principal, action, resource);");
    let policy = Policy::parse(&source, &names).unwrap();
    policy.check(&[skill("refund", true), skill("ping", false)].into())
}

fn when(condition: &str) -> String {
    format!(r#"permit (principal, action == Action::"refund", resource) when {{ {condition} }};"#)
}

#[track_caller]
fn assert_found(rule: &str, is_error: bool, words: &str) {
    let findings = check(rule);
    let [only] = &findings[..] else { panic!("{rule}: {findings:#?}") };
    let said = format!("{}; {}", only.problem, only.advice);
    assert!(only.error == is_error && said.contains(words), "{rule}: {said}");
}

#[test]
fn an_amount_compared_the_old_way_gets_the_new_way_written_out_and_that_passes() {
    for (old, new) in [
        ("context.input.amount > 100", r#"amount.greaterThan(decimal("100.0"))"#),
        ("100 > context.input.amount", r#"amount.lessThan(decimal("100.0"))"#),
        ("context.input.amount >= -5", r#"amount.greaterThanOrEqual(decimal("-5.0"))"#),
        (r#"context.input.amount.lessThan(decimal("9.5"))"#, r#"amount.lessThan(decimal("9.5"))"#),
        (r#"context.input.count.lessThan(decimal("9.5"))"#, r#"count.lessThan(decimal("9.5"))"#),
        (r#"context.input.amount == decimal("20.0")"#, r#"amount == decimal("20.0")"#),
        ("context.decimals.amount <= 7", r#"amount.lessThanOrEqual(decimal("7.0"))"#),
        ("context.decimals.amount != 7", r#"amount != decimal("7.0")"#),
        ("context.input.tip < 5", r#"tip.lessThan(decimal("5.0"))"#),
    ] {
        let guarded = |test: &str| when(&format!("context.input has tip && {test}"));
        assert_found(&guarded(old), true, &format!("write `context.decimals.{new}`"));
        assert_eq!(check(&guarded(&format!("context.decimals.{new}"))), []);
    }
    assert_found(&when("context.input.other > 100"), false, "context.decimals.other.greaterThan");
}

#[test]
fn a_test_that_always_errs_or_is_always_false_is_an_error() {
    for (condition, words) in [
        (r#"resource like "a*""#, r#"write `context.target like "a*"`"#),
        (r#"resource in Group::"x""#, "never in a Group"),
        (r#"resource in [Target::"a", Group::"x"]"#, "never in a Group"),
        (r#"resource == "web""#, "never equal"),
        (r#"["web"].contains(resource)"#, "never equal"),
        (r#"resource.name == "web""#, "no attributes"),
        ("principal has groups", "no attributes"),
        (r#"principal == Group::"x""#, r#"write `principal in Group::"x"`"#),
        (r#"principal in "x""#, "takes entities"),
        ("principal is Group", "never a Group"),
        (r#"action like "ref*""#, r#"action == Action::"SKILL""#),
        (r#"context.input.order in ["a", "b"]"#, ".contains(context.input.order)"),
        (r#"context.input.order.contains("a")"#, "takes a set"),
        (r#"context.input.order > 5"#, "is a string"),
        (r#"context.input.count == "5""#, "never equal"),
        (r#"context.input.count like "5*""#, "is a long"),
        ("context.input.order", "takes a boolean"),
        (r#"context.decimals.amount.lessThan(decimal("100"))"#, r#"like decimal("100.0")"#),
        (r#"context.now < datetime("2026-13-01")"#, "is not valid"),
        (r#"context.now < "2026-12-01""#, "datetime("),
        (r#"context.local.date < "2026-12-01""#, "POLICY_ERROR"),
        (r#"context.local.day == "Fri""#, "has no context.local.day"),
        (r#"context.local.weekday != "Friday""#, "Mon, Tue"),
        (r#"["Sat", "sun"].contains(context.local.weekday)"#, r#"never "sun""#),
        (r#"context.local.date == "24.12.2026""#, "2026-01-31"),
    ] {
        assert_found(&when(condition), true, words);
    }
}

#[test]
fn a_rule_that_no_request_can_match_is_an_error() {
    for (condition, words) in [
        ("context.local.hour >= 22 && context.local.hour < 6", "write `||`"),
        ("context.local.hour > 23", "is 0 to 23"),
        (r#"context.local.weekday == "Sat" && context.local.weekday == "Sun""#, "write `||`"),
        ("context.input.count > 4 && !(5 <= context.input.count)", "context.input.count"),
        (r#"principal == Caller::"a" && principal == Caller::"b""#, "principal"),
        (r#"action == Action::"ping""#, "skills that the rule names"),
        (
            r#"context.now > datetime("2026-12-24") && context.now < datetime("2026-01-02")"#,
            "context.now",
        ),
        (
            r#"context.decimals.amount.greaterThan(decimal("1.5"))
                && context.decimals.amount.lessThan(decimal("1.5001"))"#,
            "context.decimals.amount",
        ),
    ] {
        assert_found(&when(condition), true, words);
    }
    for (scope, words) in [
        (r#"principal, action, resource in Group::"x""#, "never in a Group"),
        (r#"principal == Group::"x", action, resource"#, "principal in Group"),
        (r#"principal in Target::"x", action, resource"#, "never in a Target"),
        ("principal, action, resource is Caller", "never a Caller"),
        (r#"principal, action == Action::"ping", resource == Target::"web""#, "no `target`"),
    ] {
        assert_found(&format!("forbid ({scope});"), true, words);
    }
    let on_ping = when(r#"context.target like "a*""#).replace("refund", "ping");
    assert_found(&on_ping, true, "give the skill a `target`");
}

#[test]
fn what_may_be_a_slip_is_a_warning() {
    for (condition, words) in [
        (r#"resource == Target::"web-*""#, "stands for itself"),
        (r#"context.target like "/srv/*""#, "/srv/../other"),
        ("false && context.read_only", "always false"),
        (r#"context.decimals.tip.lessThan(decimal("1.0"))"#, "optional"),
    ] {
        assert_found(&when(condition), false, words);
    }
}

#[test]
fn rules_that_work_are_left_alone() {
    for condition in [
        "context.local.hour >= 22 || context.local.hour < 6",
        "context.local.hour >= 9 && context.local.hour < 10 && context.local.minute <= 0",
        r#"!["Sat", "Sun"].contains(context.local.weekday) && context.local.date != "2026-12-24""#,
        r#"context.local.date like "*-12-24""#,
        r#"context.now.durationSince(datetime("2026-01-01")) < duration("48h")"#,
        r#"context.now.toTime().toHours() >= 9
            && context.now < datetime("2027-01-01T00:00:00+0100")"#,
        "context.input.count > 4 && context.input.count < 6 && context.input.count * 2 != 3",
        r#"context.input.order != "a" && context.input.order != "b""#,
        r#"context.input.amount == 0 || context.input.other == "a" || context.input.other == 1"#,
        r#"context.input.tags.containsAny(["a"]) || context.input.tags.contains(context.target)"#,
        r#"principal in Group::"x" && principal in [Caller::"a", Group::"x"]
            && principal is Caller"#,
        r#"resource in [Target::"a", Target::"b"] && resource != Target::"a""#,
        r#"context.target like "/srv/*" && !(context.target like "*..*")"#,
        r#"if context.read_only then false
            else ip(context.input.order).isInRange(ip("10.0.0.0/8"))"#,
    ] {
        assert_eq!(check(&when(condition)), [], "{condition}");
    }
}
