//! Finds the parts of a rule that err, or are always false, for the types of their operands.
//!
//! Cedar's own validator needs every type declared, and a tool's input is often open. Here a value
//! whose type is not known passes.

use std::fmt;

use cedar_policy::{Context, RestrictedExpression};
use serde_json::Value;

use super::schemas::{Lookup, look_up, type_of};
use super::syntax::{
    COMPARISONS, Problem, argument_of, mirrored, parts, path, pattern, requirements, sides, split,
    written,
};
use crate::rules::profile::SkillProfile;

#[derive(Clone, Copy, PartialEq)]
enum Type<'a> {
    Unknown,
    Boolean,
    Long,
    /// A long if it is whole, and otherwise a decimal.
    Number,
    Decimal,
    Text,
    Datetime,
    Duration,
    Address,
    Set,
    Record,
    Entity(&'a str),
}

use Type::*;

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Unknown => "a value",
            Boolean => "a boolean",
            Long => "a long",
            Number => "a number",
            Decimal => "a decimal",
            Text => "a string",
            Datetime => "a datetime",
            Duration => "a duration",
            Address => "an IP address",
            Set => "a set",
            Record => "a record",
            Entity("Action") => "an Action",
            Entity(kind) => return write!(f, "a {kind}"),
        })
    }
}

impl Type<'_> {
    /// Whether one value could have both types.
    fn may_be(self, other: Self) -> bool {
        match (self, other) {
            (Unknown, _) | (_, Unknown) => true,
            (Number, Long | Decimal) | (Long | Decimal, Number) => true,
            _ => self == other,
        }
    }
}

/// An operator or a function: what its operands must be, and what it gives.
fn signature(operator: &str) -> Option<(&'static [Type<'static>], Type<'static>)> {
    Some(match operator {
        "!" => (&[Boolean], Boolean),
        "&&" | "||" => (&[Boolean, Boolean], Boolean),
        "neg" => (&[Long], Long),
        "+" | "-" | "*" => (&[Long, Long], Long),
        "like" => (&[Text], Boolean),
        "isEmpty" => (&[Set], Boolean),
        "containsAll" | "containsAny" => (&[Set, Set], Boolean),
        "decimal" => (&[Text], Decimal),
        "datetime" => (&[Text], Datetime),
        "duration" => (&[Text], Duration),
        "ip" => (&[Text], Address),
        "offset" => (&[Datetime, Duration], Datetime),
        "durationSince" => (&[Datetime, Datetime], Duration),
        "toDate" => (&[Datetime], Datetime),
        "toTime" => (&[Datetime], Duration),
        "toDays" | "toHours" | "toMinutes" | "toSeconds" | "toMilliseconds" => (&[Duration], Long),
        "isIpv4" | "isIpv6" | "isLoopback" | "isMulticast" => (&[Address], Boolean),
        "isInRange" => (&[Address, Address], Boolean),
        _ => return None,
    })
}

/// All that is wrong with the types in a rule, for each of the skills that it covers.
pub(super) fn problems(rule: &Value, skills: &[&SkillProfile]) -> Vec<Problem> {
    let requirements = requirements(rule);
    let for_skill = |skill: &&SkillProfile| {
        let mut checker = Checker { skill, problems: Vec::new() };
        requirements.iter().for_each(|one| checker.expect("when", one, Boolean));
        checker.problems
    };
    skills.iter().flat_map(for_skill).collect()
}

struct Checker<'a> {
    skill: &'a SkillProfile,
    problems: Vec<Problem>,
}

impl Checker<'_> {
    /// Checks an expression, and returns its type.
    fn check<'e>(&mut self, expression: &'e Value) -> Type<'e> {
        if let Some(path) = path(expression) {
            return self.type_at(&path);
        }
        let (operator, operands) = split(expression);
        let [left, right] = sides(operands);
        match operator {
            "Value" => return type_of_constant(operands),
            "Var" if operands == "principal" => return Entity("Caller"),
            "Var" if operands == "action" => return Entity("Action"),
            "Var" => return Entity("Target"),
            "==" | "!=" => self.check_equality(operator, left, right),
            "in" => self.check_membership(left, right),
            "is" => self.check_is(left, operands),
            "contains" => {
                self.expect(operator, left, Set);
                parts(&left["Set"]).for_each(|item| self.check_equality("==", right, item));
                self.check(right);
            }
            "." | "has" | "getTag" | "hasTag" => {
                self.check_owner(left);
                return if operator.starts_with("has") { Boolean } else { Unknown };
            }
            "if-then-else" => {
                self.expect("if", &operands["if"], Boolean);
                let (one, other) = (self.check(&operands["then"]), self.check(&operands["else"]));
                return if one == other { one } else { Unknown };
            }
            "Set" | "Record" => {
                parts(operands).for_each(|part| _ = self.check(part));
                return if operator == "Set" { Set } else { Record };
            }
            _ if COMPARISONS.iter().any(|names| operator == names.0 || operator == names.1) => {
                self.check_order(operator, left, right);
            }
            _ => return self.check_call(expression),
        }
        Boolean
    }

    fn type_at(&self, path: &[String]) -> Type<'static> {
        let Lookup::Present { schema, .. } = look_up(self.skill, path) else { return Unknown };
        match type_of(&schema) {
            Some("integer" | "number") if path[0] == "decimals" => Decimal,
            Some("integer") => Long,
            Some("number") => Number,
            Some("boolean") => Boolean,
            Some("string") => Text,
            Some("datetime") => Datetime,
            Some("array") => Set,
            Some("object") => Record,
            _ => Unknown,
        }
    }

    /// An operand in words. What the input and the facts hold depends on the skill.
    fn name(&self, operand: &Value) -> String {
        let name = written(operand).unwrap_or("one operand".into());
        match path(operand).as_deref() {
            Some([first, _, ..]) if first != "local" => format!("{name} of {}", self.skill.id),
            _ => name,
        }
    }

    fn error(&mut self, problem: String, advice: impl Into<String>) {
        self.problems.push(Problem::error(problem, advice));
    }

    fn expect(&mut self, operator: &str, operand: &Value, wanted: Type) {
        let found = self.check(operand);
        if !found.may_be(wanted) {
            let name = self.name(operand);
            let problem = format!("{name} is {found}, so `{operator}` on it is a POLICY_ERROR");
            self.error(problem, advice_on(found).unwrap_or(format!("`{operator}` takes {wanted}")));
        }
    }

    fn check_call<'e>(&mut self, expression: &'e Value) -> Type<'e> {
        let (operator, operands) = split(expression);
        let Some((wanted, result)) = signature(operator) else { return Unknown };
        let given = operands.get("arg").map_or(sides(operands), |only| [only, only]);
        for (operand, wanted) in given.into_iter().zip(wanted) {
            self.expect(operator, operand, *wanted);
        }
        if let Some(example) =
            argument_of(operator, expression).and_then(|text| misspelt(operator, text))
        {
            let problem =
                format!("{} is not valid, which is a POLICY_ERROR", self.name(expression));
            self.error(problem, format!("write it like {operator}({example:?})"));
        }
        if operator == "like" && given[0]["Var"] == "resource" {
            let advice = format!("write `context.target like {:?}`", pattern(operands));
            self.problems.last_mut().into_iter().for_each(|last| last.advice.clone_from(&advice));
        }
        result
    }

    fn check_equality(&mut self, operator: &str, left: &Value, right: &Value) {
        let (one, other) = (self.check(left), self.check(right));
        if one.may_be(other) && !matches!((one, other), (Number, Decimal) | (Decimal, Number)) {
            return;
        }
        let (ours, theirs) = (self.name(left), self.name(right));
        let problem = match one.may_be(other) {
            true => format!("a whole number is a long, so {ours} and {theirs} can differ unseen"),
            false => format!("{ours} is {one} and {theirs} is {other}, so they are never equal"),
        };
        let advice = match (one, other) {
            (Entity("Caller"), Entity("Group")) => {
                let test = format!("{ours} in {theirs}");
                Some(if operator == "==" {
                    format!("write `{test}`")
                } else {
                    format!("write `!({test})`")
                })
            }
            _ => with_decimals(operator, left, right).or(advice_on(one)).or(advice_on(other)),
        };
        self.error(problem, advice.unwrap_or("compare it with a value of its own type".into()));
    }

    /// `operator` is one of [`COMPARISONS`], in either form.
    fn check_order(&mut self, operator: &str, left: &Value, right: &Value) {
        let (one, other) = (self.check(left), self.check(right));
        let symbol = COMPARISONS.iter().find(|(_, method)| *method == operator).map(|pair| pair.0);
        let takes: &[Type] =
            if symbol.is_some() { &[Decimal] } else { &[Long, Datetime, Duration] };
        let can_work = takes.iter().any(|kind| one.may_be(*kind) && other.may_be(*kind));
        let anew = with_decimals(symbol.unwrap_or(operator), left, right);
        let (subject, found) = match path(left).is_none() && path(right).is_some() {
            true => (right, other),
            false => (left, one),
        };
        let name = self.name(subject);
        let is_input = path(subject).is_some_and(|path| path.first().is_some_and(|m| m == "input"));
        let fails_on = if symbol.is_some() { "20" } else { "20.5" };
        match (found, anew) {
            (Number, Some(anew)) if can_work => {
                let problem = format!(
                    "{name} is a number, and one such as {fails_on} is a POLICY_ERROR here"
                );
                self.error(problem, anew);
            }
            (Unknown, Some(anew)) if is_input => {
                let problem =
                    format!("if {name} is a number such as {fails_on}, it is a POLICY_ERROR here");
                self.problems.push(Problem::warning(problem, anew));
            }
            (_, anew) if !can_work => {
                let problem = format!(
                    "{name} is {found}, and `{operator}` on {one} and {other} is a POLICY_ERROR"
                );
                let is_numeric = matches!(found, Long | Number | Decimal);
                let advice = anew.filter(|_| is_numeric).or(advice_on(found));
                self.error(
                    problem,
                    advice.unwrap_or("compare it with a value of its own type".into()),
                );
            }
            _ => {}
        }
    }

    fn check_membership(&mut self, left: &Value, right: &Value) {
        let (member, name) = (self.check(left), self.name(left));
        let items: Vec<_> = right.get("Set").map_or(vec![right], |items| parts(items).collect());
        for item in items {
            match (member, self.check(item)) {
                (Entity(_), Unknown | Set) | (Entity("Caller"), Entity("Group")) => {}
                (Entity(ours), Entity(theirs)) if ours == theirs => {}
                (Entity(_), found @ Entity(_)) => {
                    let problem = format!("{name} is {member}, which is never in {found}");
                    self.error(problem, advice_on(member).unwrap_or_default());
                }
                (Entity(_), found) => {
                    let problem =
                        format!("`in` takes entities, so {found} there is a POLICY_ERROR");
                    self.error(problem, advice_on(member).unwrap_or_default());
                }
                (Unknown, Unknown | Set | Entity(_)) if path(left).is_none() => {}
                _ => {
                    let problem = format!("{name} is no entity, so `in` on it is a POLICY_ERROR");
                    let name = written(left).unwrap_or("VALUE".into());
                    self.error(problem, format!("write `[…].contains({name})`"));
                }
            }
        }
    }

    fn check_is(&mut self, left: &Value, operands: &Value) {
        let wanted = Entity(operands["entity_type"].as_str().unwrap_or_default());
        let found = self.check(left);
        if !found.may_be(wanted) {
            let problem = format!("{} is {found}, and never {wanted}", self.name(left));
            self.error(problem, advice_on(found).unwrap_or("remove the test".into()));
        }
        operands.get("in").into_iter().for_each(|group| self.check_membership(left, group));
    }

    /// Checks a value of which a member or a tag is read.
    fn check_owner(&mut self, owner: &Value) {
        if let found @ Entity(_) = self.check(owner) {
            let problem = format!("{} has no attributes and no tags", self.name(owner));
            self.error(problem, advice_on(found).unwrap_or_default());
        }
    }
}

fn type_of_constant(constant: &Value) -> Type<'_> {
    match constant {
        Value::Bool(_) => Boolean,
        Value::Number(_) => Long,
        Value::String(_) => Text,
        _ => constant["__entity"]["type"].as_str().map_or(Unknown, Entity),
    }
}

/// How a value of this type is tested, where that is often got wrong.
fn advice_on(found: Type) -> Option<String> {
    let advice = match found {
        Entity("Target") => {
            r#"write `resource == Target::"web"`, or `context.target like "web-*"`"#
        }
        Entity("Action") => r#"write `action == Action::"SKILL"`, or `action in [Action::"A", …]`"#,
        Entity(_) => r#"write `principal == Caller::"NAME"`, or `principal in Group::"NAME"`"#,
        Datetime => r#"compare it with a time such as datetime("2026-01-31T09:30:00Z")"#,
        _ => return None,
    };
    Some(advice.into())
}

/// An example of a valid text for this function, if `text` is not one.
fn misspelt(function: &str, text: &str) -> Option<&'static str> {
    let (constant, example) = match function {
        "decimal" => (RestrictedExpression::new_decimal(text), "100.0"),
        "datetime" => (RestrictedExpression::new_datetime(text), "2026-01-31T09:30:00+0100"),
        "duration" => (RestrictedExpression::new_duration(text), "1h30m"),
        "ip" => (RestrictedExpression::new_ip(text), "10.0.0.0/8"),
        _ => return None,
    };
    Context::from_pairs([("constant".into(), constant)]).is_err().then_some(example)
}

/// Advice to write this comparison of the input and a constant with `context.decimals`.
fn with_decimals(operator: &str, left: &Value, right: &Value) -> Option<String> {
    let (operator, subject, constant) = match path(left) {
        Some(_) => (operator, left, right),
        None => (mirrored(operator), right, left),
    };
    let subject = written(subject)?;
    let member =
        subject.strip_prefix("context.input").or(subject.strip_prefix("context.decimals"))?;
    let whole = constant["Value"].as_i64().map(|number| format!("{number}.0"));
    let constant = format!("decimal({:?})", whole.as_deref().or(argument_of("decimal", constant))?);
    Some(match COMPARISONS.iter().find(|(symbol, _)| *symbol == operator) {
        Some((_, method)) => format!("write `context.decimals{member}.{method}({constant})`"),
        None => format!("write `context.decimals{member} {operator} {constant}`"),
    })
}
