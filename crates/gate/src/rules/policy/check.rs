//! Checking a policy against the skills' schemas: whatever a rule reads must exist, and have the
//! type that the rule expects.

use std::collections::BTreeSet;

use cedar_policy::Effect;
use serde_json::{Value, json};

use super::condition::path;
use super::parsed::{Finding, Policy};
use crate::model::suggest;
use crate::rules::profile::{SkillProfile, SkillProfiles};

/// What a rule's conditions do with the context.
#[derive(Default)]
struct ContextUse {
    /// Each path that is read, with the JSON type that it is compared with, if that is known.
    reads: Vec<(Vec<String>, Option<&'static str>)>,
    /// The paths that are tested with `has`.
    tests: Vec<Vec<String>>,
    /// Whether the conditions themselves tell actions apart.
    reads_action: bool,
}

impl ContextUse {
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
            let constant = operands["right"].get("Value").or(operands["left"].get("Value"));
            let expected = match (operator.as_str(), constant) {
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
        expression.as_array().into_iter().flatten().for_each(|item| self.collect(item, None));
    }
}

/// What a skill's schemas say of a path below `context`.
enum Lookup {
    Present {
        /// Null if the schemas allow the path without describing it.
        schema: Value,
        /// The length of the path up to its first optional member, if it has one.
        optional_at: Option<usize>,
    },
    Missing {
        /// The length of the path up to the member that does not exist.
        at: usize,
        advice: String,
    },
}

/// Whether a schema's type is known, and is not the `expected` one. A number may be an integer.
fn has_other_type(schema: &Value, expected: Option<&str>) -> bool {
    match (schema["type"].as_str(), expected) {
        (Some("number"), Some("integer")) => false,
        (Some(actual), Some(expected)) => actual != expected,
        _ => false,
    }
}

fn look_up(skill: &SkillProfile, path: &[String]) -> Lookup {
    let mut input = skill.input_schema.clone();
    // The policy gets a member that has a default even if the request leaves it out.
    if let Some(Value::Array(required)) = input.get_mut("required") {
        required.extend(skill.defaults.keys().cloned().map(Value::from));
    }
    let context = json!({
        "properties": {
            "input": input,
            "facts": skill.facts_schema,
            "read_only": { "type": "boolean" },
        },
        "required": ["input", "facts", "read_only"],
        "additionalProperties": false,
    });
    let mut schema = &context;
    let mut optional_at = None;
    for (name, length) in path.iter().zip(1..) {
        let Some(member) = schema["properties"].get(name) else {
            let is_closed = schema["additionalProperties"] == false
                || schema["type"].as_str().is_some_and(|kind| kind != "object");
            let known =
                schema["properties"].as_object().into_iter().flat_map(|members| members.keys());
            return if is_closed {
                Lookup::Missing { at: length, advice: suggest(name, known) }
            } else {
                Lookup::Present { schema: Value::Null, optional_at }
            };
        };
        if !schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
            optional_at.get_or_insert(length);
        }
        schema = member;
    }
    Lookup::Present { schema: schema.clone(), optional_at }
}

/// The skills that a rule's `action` scope covers. The rule is in Cedar's JSON form.
fn covered_skills<'a>(rule: &Value, skills: &'a SkillProfiles) -> Vec<&'a SkillProfile> {
    let action = &rule["action"];
    let named = action["entities"]
        .as_array()
        .map_or(std::slice::from_ref(&action["entity"]), Vec::as_slice);
    let is_covered = |skill: &&SkillProfile| {
        let mut ids = named.iter().filter_map(|entity| entity["id"].as_str());
        action["op"] == "All" || ids.any(|id| id == skill.id || Some(id) == skill.group())
    };
    skills.values().map(|skill| &**skill).filter(is_covered).collect()
}

/// A policy may well permit only some of an exposed backend's tools, so they count as one.
fn reported_as(skill: &SkillProfile) -> &str {
    skill.group().unwrap_or(&skill.id)
}

/// A warning for each tool that a rule names, and that its exposed backend does not offer today.
fn absent_tools(
    rule: &cedar_policy::Policy,
    skills: &SkillProfiles,
    offset: usize,
) -> Vec<Finding> {
    let entities = rule.entity_literals();
    let actions = entities.iter().filter(|entity| entity.type_name().basename() == "Action");
    let ids = actions.map(|action| action.id().unescaped());
    let absent = ids.filter(|id| id.contains(['.', '/']) && !skills.contains_key(*id));
    let warn = |id| Finding {
        offset,
        error: false,
        problem: format!("there is no skill {id:?} today, so that part of the rule has no effect"),
        advice: suggest(id, skills.keys()),
    };
    absent.map(warn).collect()
}

impl Policy {
    /// The tools that the rules name, and that are not among these skills.
    pub(crate) fn absent_tools(&self, skills: &SkillProfiles) -> Vec<Finding> {
        let rules = self.rules.policies();
        rules.flat_map(|rule| absent_tools(rule, skills, self.details[rule.id()].offset)).collect()
    }

    /// The warnings from loading, and all that is wrong with the rules for these skills, in the
    /// order of the file.
    pub(crate) fn check(&self, skills: &SkillProfiles) -> Vec<Finding> {
        let mut findings = self.warnings.clone();
        let mut permitted = BTreeSet::new();
        for rule in self.rules.policies() {
            let json = rule.to_json().unwrap_or_default();
            let covered = covered_skills(&json, skills);
            let mut context_use = ContextUse::default();
            context_use.collect(&json["conditions"], None);
            let offset = self.details[rule.id()].offset;
            let found = context_use.findings(&covered, offset).into_iter();
            for finding in found.chain(absent_tools(rule, skills, offset)) {
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
            if rule.effect() == Effect::Permit {
                permitted.extend(covered.into_iter().map(reported_as));
            }
        }
        let all: BTreeSet<_> = skills.values().map(|skill| reported_as(skill)).collect();
        findings.extend(all.difference(&permitted).map(|id| Finding {
            offset: 0,
            error: false,
            problem: format!("no rule permits {id}, so every request for it is rejected"),
            advice: "add a `permit`, or remove the skill".into(),
        }));
        findings.sort_by_key(|finding| finding.offset);
        findings
    }
}

impl ContextUse {
    /// What is wrong with each path that the rule at `offset` uses, for each of its skills.
    fn findings(&self, skills: &[&SkillProfile], offset: usize) -> Vec<Finding> {
        let read = self.reads.iter().map(|(path, expected)| (path, *expected));
        let tested = self.tests.iter().map(|path| (path, None));
        read.chain(tested)
            .flat_map(|(path, expected)| self.check_path(path, expected, skills, offset))
            .collect()
    }

    fn check_path(
        &self,
        path: &[String],
        expected: Option<&str>,
        skills: &[&SkillProfile],
        offset: usize,
    ) -> Vec<Finding> {
        let name = format!("context.{}", path.join("."));
        let is_tested = |length: usize| self.tests.iter().any(|test| test[..] == path[..length]);
        let error = |problem, advice| Finding { offset, error: true, problem, advice };
        let lookups: Vec<_> =
            skills.iter().map(|skill| (&skill.id, look_up(skill, path))).collect();
        let is_nowhere = lookups.iter().all(|(_, lookup)| matches!(lookup, Lookup::Missing { .. }));
        let findings = lookups.into_iter().filter_map(|(skill, lookup)| match lookup {
            Lookup::Missing { advice, .. } if is_nowhere => {
                Some(error(format!("{skill} has no {name}"), advice))
            }
            Lookup::Missing { at, .. } if !is_tested(at) && !self.reads_action => {
                let problem = format!(
                    "{skill} has no {name}, so this rule can reject its requests with POLICY_ERROR"
                );
                let advice = "name the actions that the rule is for, or test with `has` first";
                Some(error(problem, advice.into()))
            }
            Lookup::Present { schema, .. } if has_other_type(&schema, expected) => {
                let problem = format!(
                    "{name} of {skill} is of type {}, and the rule takes it for {:?}",
                    schema["type"], expected?
                );
                Some(error(problem, "compare it with a value of its own type".into()))
            }
            Lookup::Present { optional_at: Some(at), .. } if !is_tested(at) => {
                let problem = format!(
                    "{name} is optional in {skill}, and a request without it is \
                     rejected with POLICY_ERROR"
                );
                let advice = "test with `has` first".into();
                Some(Finding { offset, error: false, problem, advice })
            }
            _ => None,
        });
        findings.collect()
    }
}
