//! Holding a policy against the skills: what it reads must be there, and of the type it expects.

use cedar_policy::Effect;
use serde_json::{Value, json};

use super::condition::path;
use super::parsed::{Finding, Policy};
use crate::model::suggest;
use crate::rules::profile::{SkillProfile, SkillProfiles};

/// What a rule's conditions do with the context.
#[derive(Default)]
struct Uses {
    /// Each path that is read, with the JSON type that it is compared with, if that is known.
    reads: Vec<(Vec<String>, Option<&'static str>)>,
    /// The paths that are tested with `has`.
    tests: Vec<Vec<String>>,
    /// Whether the conditions themselves tell actions apart.
    reads_action: bool,
}

impl Uses {
    fn collect(&mut self, expression: &Value, compared_with: Option<&'static str>) {
        if let Some(path) = path(expression) {
            return self.reads.push((path, compared_with));
        }
        self.reads_action |= expression["Var"] == "action";
        if let Some(mut tested) = path(&expression["has"]["left"]) {
            let names = &expression["has"]["attr"];
            for name in names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice) {
                tested.extend(name.as_str().map(Into::into));
                self.tests.push(tested.clone());
            }
        }
        for (operator, operands) in expression.as_object().into_iter().flatten() {
            let expected = match (
                operator.as_str(),
                operands["right"].get("Value").or(operands["left"].get("Value")),
            ) {
                ("like", _) | ("==" | "!=", Some(Value::String(_))) => Some("string"),
                ("<" | "<=" | ">" | ">=" | "==" | "!=", Some(Value::Number(_))) => Some("integer"),
                ("==" | "!=", Some(Value::Bool(_))) => Some("boolean"),
                _ => None,
            };
            match expected {
                Some(_) => ["left", "right"]
                    .iter()
                    .for_each(|side| self.collect(&operands[side], expected)),
                None => self.collect(operands, None),
            }
        }
        expression.as_array().into_iter().flatten().for_each(|it| self.collect(it, None));
    }
}

enum Found {
    /// With its schema, and the shortest path to a member on the way that may be absent.
    There(Value, Option<usize>),
    /// With the length of the path to what is missing, and advice.
    Missing(usize, String),
}

fn look_up(skill: &SkillProfile, path: &[String]) -> Found {
    let mut schema = &json!({ "properties": { "input": skill.input_schema, "facts": skill.facts_schema }, "required": ["input", "facts"], "additionalProperties": false });
    let mut optional = None;
    for (name, length) in path.iter().zip(1..) {
        let Some(member) = schema["properties"].get(name) else {
            let is_closed = schema["additionalProperties"] == false
                || schema["type"].as_str().is_some_and(|it| it != "object");
            let known = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
            return if is_closed {
                Found::Missing(length, suggest(name, known))
            } else {
                Found::There(Value::Null, optional)
            };
        };
        if !schema["required"].as_array().is_some_and(|it| it.contains(&json!(name))) {
            optional.get_or_insert(length);
        }
        schema = member;
    }
    Found::There(schema.clone(), optional)
}

impl Policy {
    pub(crate) fn check(&self, skills: &SkillProfiles) -> Vec<Finding> {
        let (mut findings, mut permitted) = (self.warnings.clone(), Vec::new());
        for rule in self.rules.policies() {
            let (form, offset) =
                (rule.to_json().unwrap_or_default(), self.details[rule.id()].offset);
            let action = &form["action"];
            let named = action["entities"]
                .as_array()
                .map_or(std::slice::from_ref(&action["entity"]), Vec::as_slice);
            let covered: Vec<_> = skills
                .values()
                .map(|skill| &**skill)
                .filter(|skill| {
                    action["op"] == "All" || named.iter().any(|it| it["id"] == *skill.id)
                })
                .collect();
            let mut uses = Uses::default();
            uses.collect(&form["conditions"], None);
            for (error, problem, advice) in uses.faults(&covered) {
                let finding = Finding { offset, error, problem, advice };
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
            permitted.extend(
                covered.into_iter().filter(|_| rule.effect() == Effect::Permit).map(|it| &it.id),
            );
        }
        findings.extend(skills.keys().filter(|id| !permitted.contains(id)).map(|id| Finding {
            offset: 0,
            error: false,
            problem: format!("no rule permits {id}, so every request for it is rejected"),
            advice: "add a `permit`, or remove the skill".into(),
        }));
        findings.sort_by_key(|it| it.offset);
        findings
    }
}

impl Uses {
    /// Whether each is an error, the problem, and the advice.
    fn faults(&self, skills: &[&SkillProfile]) -> Vec<(bool, String, String)> {
        let mut faults = Vec::new();
        let tested = self.tests.iter().map(|path| (path, None));
        for (path, expected) in self.reads.iter().map(|(path, it)| (path, *it)).chain(tested) {
            let name = format!("context.{}", path.join("."));
            let is_tested = |length: usize| self.tests.iter().any(|it| it[..] == path[..length]);
            let found: Vec<_> =
                skills.iter().map(|skill| (&skill.id, look_up(skill, path))).collect();
            let is_nowhere = found.iter().all(|(_, it)| matches!(it, Found::Missing(..)));
            faults.extend(found.into_iter().filter_map(|(skill, found)| match found {
                Found::Missing(_, advice) if is_nowhere => Some((true, format!("{skill} has no {name}"), advice)),
                Found::Missing(length, _) if !is_tested(length) && !self.reads_action => {
                    Some((true, format!("{skill} has no {name}, so this rule can reject its requests with POLICY_ERROR"), "name the actions that the rule is for, or test with `has` first".into()))
                }
                Found::There(schema, _) if schema["type"].as_str().zip(expected).is_some_and(|(is, used)| is != used && (is, used) != ("number", "integer")) => {
                    Some((true, format!("{name} of {skill} is of type {}, and the rule takes it for {:?}", schema["type"], expected?), "compare it with a value of its own type".into()))
                }
                Found::There(_, Some(length)) if !is_tested(length) => {
                    Some((false, format!("{name} is optional in {skill}, and a request without it is rejected with POLICY_ERROR"), "test with `has` first".into()))
                }
                _ => None,
            }));
        }
        faults
    }
}
