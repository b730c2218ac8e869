//! Fuzz entry points for the gate's own parsers. Each asserts what must hold for any input.

use countersign_backend::Output;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::action::{deploy, schema, tool};
use crate::display::{diff, visible};
use crate::evidence::search;
use crate::model::{GrantLimit, Plan};
use crate::redact::{HIDDEN, SecretFields, Secrets};
use crate::request::result;
use crate::rules::policy::{self, KnownNames, Policy};
use crate::rules::{Seats, SkillProfile};
use crate::{settings, skill};

pub fn text(text: &str) {
    if let Ok(seats) = text.parse::<Seats>() {
        assert_eq!(
            seats.to_string().parse::<Seats>().map(|reparsed| reparsed.to_string()),
            Ok(seats.to_string())
        );
    }
    let shown = visible::line(text);
    assert!(!shown.contains(char::is_control) && visible::line(&shown) == shown);
    let _ = (text.parse::<settings::Span>(), settings::explain(text));
    if let Ok(limit) = text.parse::<GrantLimit>() {
        assert_eq!(limit.to_string().parse(), Ok(limit));
    }
    let names = KnownNames {
        skills: vec!["s".into(), "m.*".into()],
        groups: vec!["sre"],
        staffed: vec!["sre"],
        ..KnownNames::default()
    };
    if let Ok(policy) = Policy::parse(text, &names) {
        let skill = SkillProfile { id: "s".into(), ..SkillProfile::default() };
        policy.check(&[("s".into(), skill.into())].into());
    }
    deploy::kubernetes::parse_logs(&json!({ "logs": { "pod": text } }));
    deploy::helm::fuzz(text);
    countersign_backend::http::fuzz(text);
    let output = Output::from_value(json!({ "content": [{ "text": text }] }));
    let _ = (output.data(), output.leading_json());
    countersign_backend::mcp::fuzz(text.as_bytes());

    let Some((secret, rest)) = text.split_once('\n') else { return };
    two_texts(secret, rest);
    let scrubbed = Secrets::new(vec![secret.into()]).scrub_text(rest);
    assert!(secret.len() < 8 || scrubbed.split(HIDDEN).all(|piece| !piece.contains(secret)));
    if let Ok(mut value) = serde_json::from_str::<Value>(rest) {
        let taken = SecretFields::new([&secret.to_owned()]).mask(&mut value);
        Secrets::new(Vec::new()).and_fields(taken).scrub(value);
    }
}

fn two_texts(first: &str, rest: &str) {
    assert!(search::words(rest).iter().all(|word| word.chars().all(char::is_alphanumeric)));
    let patterns = skill::Patterns::new([&first.to_owned()]);
    let _ = (patterns.cover_any_spelling(rest), patterns.may_cover_any_of(rest));
    assert!(skill::check_normal_form(rest).is_err() || !rest.contains("/../"));

    let (before, after) = rest.split_once('\0').unwrap_or((first, rest));
    let compared = diff::Diff::new("", &before.into(), &after.into(), diff::deadline());
    for line in &compared.lines {
        let (start, changed, end) = line.parts();
        assert!(![start, changed, end].concat().contains(|c: char| c.is_control() && c != '\t'));
    }
    let is_changed = |line: &diff::Line| "+-".contains(line.sign());
    assert_eq!(compared.lines.iter().any(is_changed), before != after, "{before:?} {after:?}");
}

pub fn value(value: &Value) {
    let plan = Plan { input: json!({ "it": value }), ..Plan::default() };
    let named = policy::context::NamedMembers::named(|_| true);
    policy::context::of(&Default::default(), &plan, &Default::default(), &named, plan.created_at)
        .expect("any JSON has a Cedar form");
    let _ = (
        skill::sample(value, "input"),
        result::parts_of(value),
        tool::reads::fill(value, &mut |_| None),
    );
    let skill = json!({ "mcp": "m", "fixed": { "a": 1 }, "describe": { "b": "words" } });
    for skill in [skill, json!({ "mcp": "m" })] {
        let _ = schema::published(
            value,
            &settings::SkillSettings::deserialize(skill).expect("a skill"),
        );
    }
}
