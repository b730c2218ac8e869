//! Partial evaluation: what a rule can still come to while some of the request is unread.
//!
//! Each rule is split at its `&&`, `||`, `!` and `if`. Cedar evaluates the parts that need nothing
//! unread, and any other part is taken to be either true or false.

use cedar_policy::{Authorizer, Decision, Entities, PolicySet, Request};
use serde_json::{Value, json};

use super::syntax::{path, tested_names};

/// The two places where a rule finds each of these.
const INPUT: [&str; 2] = ["input", "decimals"];
const TARGET: [&str; 2] = ["resource", "target"];
const TIME: [&str; 2] = ["now", "local"];

/// What the gate has yet to read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unread<'a> {
    pub facts: &'a [&'a str],
    /// The member of the input that names the target. Set while only one of the target's id and
    /// name is known.
    pub target_argument: Option<&'a str>,
    /// Whether the whole input is unknown, and whether the target is.
    pub input: bool,
    pub target: bool,
    pub time: bool,
}

/// The results that an expression may still have: true, false or an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Possible {
    pub holds: bool,
    pub fails: bool,
    pub errs: bool,
}

impl Possible {
    const NONE: Self = Self { holds: false, fails: false, errs: false };
    pub const HOLDS: Self = Self { holds: true, ..Self::NONE };
    const FAILS: Self = Self { fails: true, ..Self::NONE };
    pub const ERRS: Self = Self { errs: true, ..Self::NONE };

    fn or(self, other: Self) -> Self {
        Self {
            holds: self.holds || other.holds,
            fails: self.fails || other.fails,
            errs: self.errs || other.errs,
        }
    }
}

/// A rule's scope and conditions, as a tree of `if`s over tests.
#[derive(Clone)]
pub(super) enum Condition {
    Constant(bool),
    If(Box<[Condition; 3]>),
    Test(Box<Test>),
}

/// An expression that is not split further.
#[derive(Clone)]
pub(super) struct Test {
    /// A policy of one `permit` that has only this test. Unset if Cedar could not build one, and
    /// then the test may be either true or false.
    as_policy: Option<PolicySet>,
    /// The paths below `context` that it reads. The resource is the path `["resource"]`.
    reads: Vec<Vec<String>>,
    /// Whether it is an `==` with a constant. If that is true of either the target's id or its
    /// name, it is true of the target.
    is_equality: bool,
}

impl Condition {
    /// From a rule in Cedar's JSON form.
    pub fn of(rule: &Value) -> Self {
        let scope = |names: &[&str], reads| {
            let mut as_policy = permit(json!([]));
            names.iter().for_each(|name| as_policy[name] = rule[name].clone());
            Self::Test(Box::new(Test { as_policy: policy(as_policy), reads, is_equality: true }))
        };
        let names_a_target = rule["resource"]["op"] != "All";
        let target = if names_a_target { vec![vec!["resource".to_owned()]] } else { Vec::new() };
        let clauses = rule["conditions"].as_array().into_iter().flatten().map(|clause| {
            let body = Self::of_expression(&clause["body"]);
            if clause["kind"] == "unless" { body.negated() } else { body }
        });
        let scope = scope(&["principal", "action"], Vec::new()).and(scope(&["resource"], target));
        clauses.fold(scope, Self::and)
    }

    fn of_expression(expression: &Value) -> Self {
        let part = |operator: &str, name: &str| Self::of_expression(&expression[operator][name]);
        match expression.as_object().and_then(|members| members.keys().next()).map(String::as_str) {
            Some("&&") => part("&&", "left").and(part("&&", "right")),
            Some("||") => {
                Self::If([part("||", "left"), Self::Constant(true), part("||", "right")].into())
            }
            Some("!") => part("!", "arg").negated(),
            Some(name @ "if-then-else") => {
                Self::If(["if", "then", "else"].map(|branch| part(name, branch)).into())
            }
            _ => {
                let mut reads = Vec::new();
                collect_reads(expression, &mut reads);
                let equality = &expression["=="];
                Self::Test(Box::new(Test {
                    as_policy: policy(permit(json!([{ "kind": "when", "body": expression }]))),
                    reads,
                    is_equality: ["left", "right"]
                        .iter()
                        .any(|side| equality[side].get("Value").is_some()),
                }))
            }
        }
    }

    fn and(self, other: Self) -> Self {
        Self::If([self, other, Self::Constant(false)].into())
    }

    fn negated(self) -> Self {
        Self::If([self, Self::Constant(false), Self::Constant(true)].into())
    }

    /// Whether any part of it depends on something unread.
    pub fn needs(&self, unread: Unread) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::If(parts) => parts.iter().any(|part| part.needs(unread)),
            Self::Test(test) => test.needs_values(unread) || test.needs_other_name(unread),
        }
    }

    /// Whether any part of it reads this member of the context by its name.
    pub fn names(&self, member: &str) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::If(parts) => parts.iter().any(|part| part.names(member)),
            Self::Test(test) => {
                test.reads.iter().flat_map(|path| path.first()).any(|m| m == member)
            }
        }
    }

    pub fn possible(&self, request: &Request, entities: &Entities, unread: Unread) -> Possible {
        match self {
            Self::Constant(true) => Possible::HOLDS,
            Self::Constant(false) => Possible::FAILS,
            Self::Test(test) => test.possible(request, entities, unread),
            Self::If(parts) => {
                let [test, then, otherwise] = &**parts;
                let test = test.possible(request, entities, unread);
                [(test.holds, then), (test.fails, otherwise)]
                    .into_iter()
                    .filter(|(is_reached, _)| *is_reached)
                    .map(|(_, branch)| branch.possible(request, entities, unread))
                    .fold(Possible { errs: test.errs, ..Possible::NONE }, Possible::or)
            }
        }
    }
}

impl Test {
    /// Whether it reads this path, one of its descendants or one of its ancestors.
    fn touches(&self, path: &[&str]) -> bool {
        self.reads.iter().any(|read| read.iter().zip(path).all(|(ours, theirs)| ours == theirs))
    }

    fn touches_any(&self, members: [&str; 2], below: &[&str]) -> bool {
        members.into_iter().any(|member| self.touches(&[&[member], below].concat()))
    }

    fn needs_values(&self, unread: Unread) -> bool {
        unread.facts.iter().any(|name| self.touches(&["facts", name]))
            || unread.input && self.touches_any(INPUT, &[])
            || unread.target && self.touches_any(TARGET, &[])
            || unread.time && self.touches_any(TIME, &[])
    }

    fn needs_other_name(&self, unread: Unread) -> bool {
        let reads_the_target =
            |member| self.touches_any(TARGET, &[]) || self.touches_any(INPUT, &[member]);
        unread.target_argument.is_some_and(reads_the_target)
    }

    fn possible(&self, request: &Request, entities: &Entities, unread: Unread) -> Possible {
        let either = Possible::HOLDS.or(Possible::FAILS);
        let Some(as_policy) = self.as_policy.as_ref().filter(|_| !self.needs_values(unread)) else {
            return either;
        };
        let response = Authorizer::new().is_authorized(request, as_policy, entities);
        let found = match response.decision() {
            Decision::Allow => Possible::HOLDS,
            Decision::Deny if response.diagnostics().errors().next().is_some() => Possible::ERRS,
            Decision::Deny => Possible::FAILS,
        };
        let is_settled = !self.needs_other_name(unread) || self.is_equality && found.holds;
        if is_settled { found } else { either }
    }
}

fn permit(conditions: Value) -> Value {
    let all = json!({ "op": "All" });
    json!({
        "effect": "permit",
        "principal": all,
        "action": all,
        "resource": all,
        "conditions": conditions,
    })
}

fn policy(rule: Value) -> Option<PolicySet> {
    PolicySet::from_policies([cedar_policy::Policy::from_json(None, rule).ok()?]).ok()
}

fn collect_reads(expression: &Value, reads: &mut Vec<Vec<String>>) {
    let has = &expression["has"];
    if let Some(read) = path(expression) {
        reads.push(read);
    } else if let Some(mut read) = path(&has["left"]) {
        read.extend(tested_names(has).map(Into::into));
        reads.push(read);
    } else if expression["Var"] == "resource" {
        reads.push(vec!["resource".into()]);
    } else {
        let members = expression.as_object().into_iter().flat_map(|members| members.values());
        let items = expression.as_array().into_iter().flatten();
        members.chain(items).for_each(|part| collect_reads(part, reads));
    }
}
