//! Finds a rule that no request can match, such as one for `hour >= 22 && hour < 6`.
//!
//! It takes each value that the rule compares with constants, one at a time, and tries all that the
//! value could be. Any test of something else may be true or false. So a rule that it reports never
//! matches, though it does not find every such rule.

use std::collections::BTreeMap;

use countersign_protocol::Timestamp;
use serde_json::Value;

use super::context::WEEKDAYS;
use super::syntax::{
    COMPARISONS, Problem, argument_of, mirrored, parts, requirements, sides, split, written,
};
use crate::rules::profile::SkillProfile;

#[derive(Clone, PartialEq)]
enum Constant {
    /// A long; a decimal, in ten-thousandths; or a datetime, in milliseconds.
    Ordered(i64),
    /// Anything else, as it is written.
    Named(String),
}

impl Constant {
    fn of(expression: &Value) -> Option<Self> {
        if let Some(text) = argument_of("decimal", expression) {
            let (whole, fraction) = text.split_once('.')?;
            return format!("{whole}{fraction:0<4}").parse().ok().map(Self::Ordered);
        }
        if let Some(text) = argument_of("datetime", expression) {
            let time = if text.contains('T') { text.into() } else { format!("{text}T00:00:00Z") };
            return time.parse().ok().map(Timestamp::as_millis).map(Self::Ordered);
        }
        let long = expression.get("Value")?.as_i64().map(Self::Ordered);
        long.or_else(|| written(expression).map(Self::Named))
    }

    fn text(text: &str) -> Self {
        Self::Named(Value::from(text).to_string())
    }

    fn entity(kind: &str, id: &str) -> Self {
        Self::Named(format!("{kind}::{}", Value::from(id)))
    }
}

/// A test of one value against constants. It is true if the comparison holds for any of them.
struct Test<'a> {
    subject: String,
    operator: &'a str,
    constants: Vec<Constant>,
}

impl<'a> Test<'a> {
    fn of(expression: &'a Value) -> Option<Self> {
        let (operator, operands) = split(expression);
        let [left, right] = sides(operands);
        let symbol = COMPARISONS.iter().find(|names| operator == names.0 || operator == names.1);
        let (subject, operator, constants) = match symbol.map_or(operator, |names| names.0) {
            "contains" => (right, "==", left.get("Set")?),
            // A target is in nothing but itself.
            "in" if left["Var"] == "resource" => (left, "==", right.get("Set").unwrap_or(right)),
            other if symbol.is_none() && other != "==" && other != "!=" => return None,
            operator if Constant::of(right).is_some() => (left, operator, right),
            operator => (right, mirrored(operator), left),
        };
        let constants = constants.as_array().map_or(std::slice::from_ref(constants), Vec::as_slice);
        let constants = constants.iter().map(Constant::of).collect::<Option<_>>()?;
        Some(Self { subject: written(subject)?, operator, constants })
    }

    fn holds_for(&self, value: &Constant) -> bool {
        self.constants.iter().any(|constant| match (self.operator, value, constant) {
            ("==", ..) => value == constant,
            ("!=", ..) => value != constant,
            (operator, Constant::Ordered(value), Constant::Ordered(constant)) => {
                value < constant && operator.starts_with('<')
                    || value > constant && operator.starts_with('>')
                    || value == constant && operator.ends_with('=')
            }
            _ => false,
        })
    }
}

/// The constants that each value is tested against.
fn collect(expression: &Value, found: &mut BTreeMap<String, Vec<Constant>>) {
    match Test::of(expression) {
        Some(test) => found.entry(test.subject).or_default().extend(test.constants),
        None => parts(expression).for_each(|part| collect(part, found)),
    }
}

/// Whether an expression is true if `subject` has this value. `None` if that does not settle it.
fn truth(expression: &Value, subject: &str, value: &Constant) -> Option<bool> {
    let (operator, operands) = split(expression);
    let of = |name: &str| truth(&operands[name], subject, value);
    match operator {
        "Value" => operands.as_bool(),
        "!" => of("arg").map(|holds| !holds),
        "&&" | "||" => {
            let (settling, both) = (operator == "||", [of("left"), of("right")]);
            if both.contains(&Some(settling)) { Some(settling) } else { both[0].and(both[1]) }
        }
        "if-then-else" => of("if").and_then(|holds| of(if holds { "then" } else { "else" })),
        _ => {
            Test::of(expression).filter(|test| test.subject == subject).map(|t| t.holds_for(value))
        }
    }
}

/// All that a value can be, if that is known, with those words for it.
fn domain(subject: &str, skills: &[&SkillProfile]) -> Option<(Vec<Constant>, String)> {
    let ids = |kind| skills.iter().map(|skill| Constant::entity(kind, &skill.id)).collect();
    let up_to = |last: i64| ((0..=last).map(Constant::Ordered).collect(), format!("0 to {last}"));
    // An exposed backend may have other tools later, none of which has a target.
    let is_fixed = skills.iter().all(|skill| !skill.is_grouped);
    Some(match subject {
        "context.local.hour" => up_to(23),
        "context.local.minute" => up_to(59),
        "context.local.weekday" => {
            (WEEKDAYS.map(Constant::text).into(), format!("one of {}", WEEKDAYS.join(", ")))
        }
        "action" if is_fixed => (ids("Action"), "one of the skills that the rule names".into()),
        "resource" if skills.iter().all(|skill| !skill.has_target) => {
            (ids("Target"), "the skill's id, for a skill with no `target`".into())
        }
        _ => return None,
    })
}

/// One value on each side of every constant, the constants themselves, and one that is none.
fn around(constants: &[Constant]) -> Vec<Constant> {
    let near = constants.iter().flat_map(|constant| match constant {
        Constant::Ordered(at) => {
            [-1, 0, 1].map(|by| Constant::Ordered(at.saturating_add(by))).into()
        }
        named => vec![named.clone()],
    });
    near.chain([Constant::Named(String::new())]).collect()
}

/// A constant that `subject` is tested for and never is, where that is surely a slip.
fn stray(subject: &str, constants: &[Constant]) -> Option<Problem> {
    constants.iter().find_map(|constant| {
        let Constant::Named(text) = constant else { return None };
        let is_date = || {
            let bare = text.trim_matches('"');
            bare.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == bare)
        };
        let never = format!("{subject} is never {text}");
        match subject {
            "context.local.weekday" if !WEEKDAYS.map(Constant::text).contains(constant) => {
                Some(Problem::error(never, format!("write one of {}", WEEKDAYS.join(", "))))
            }
            "context.local.date" if !is_date() => {
                Some(Problem::error(never, "write a date such as \"2026-01-31\""))
            }
            "resource" | "context.target" if text.contains('*') => Some(Problem::warning(
                format!("the `*` in {text} stands for itself"),
                "to match any text, write `context.target like \"PATTERN\"`",
            )),
            _ => None,
        }
    })
}

/// Why the rule can never match a request for these skills, or a part of it never can.
pub(super) fn problem(rule: &Value, skills: &[&SkillProfile]) -> Option<Problem> {
    let (requirements, mut tested) = (requirements(rule), BTreeMap::new());
    requirements.iter().for_each(|one| collect(one, &mut tested));
    let may_match = |subject: &str, value: &Constant| {
        requirements.iter().all(|one| truth(one, subject, value) != Some(false))
    };
    if !may_match("", &Constant::Ordered(0)) {
        return Some(Problem::warning("this rule is always false", "correct it, or remove it"));
    }
    let strays = tested.iter().filter_map(|(subject, constants)| stray(subject, constants));
    let dead = tested.iter().filter(|_| !skills.is_empty()).filter_map(|(subject, constants)| {
        let known = domain(subject, skills);
        let values = known.as_ref().map_or_else(|| around(constants), |(all, _)| all.clone());
        if values.iter().any(|value| may_match(subject, value)) {
            return None;
        }
        let is_possible = around(constants).iter().any(|value| may_match(subject, value));
        let advice = match known {
            Some((_, words)) if is_possible => format!("{subject} is {words}"),
            _ => "where either test is enough, as for the hours across midnight, write `||`".into(),
        };
        let problem = format!("this rule can never match: no value of {subject} passes its tests");
        Some(Problem::error(problem, advice))
    });
    strays.chain(dead).min_by_key(|problem| !problem.is_error)
}
