//! Checking a policy against the skills' schemas: whatever a rule reads must exist and have the
//! type that the rule expects, and the rule must be able to match.

use std::collections::BTreeSet;

use cedar_policy::Effect;
use serde_json::Value;

use super::parsed::{Finding, Policy};
use super::schemas::{Lookup, look_up};
use super::syntax::{Problem, parts, path, pattern, tested_names};
use super::{reachable, types};
use crate::model::suggest;
use crate::rules::profile::{SkillProfile, SkillProfiles};

/// What a rule's conditions do with the context.
#[derive(Default)]
struct ContextUse {
    reads: Vec<Vec<String>>,
    /// The paths that are tested with `has`.
    tests: Vec<Vec<String>>,
    /// Whether the conditions themselves tell actions apart.
    reads_action: bool,
}

impl ContextUse {
    fn collect(&mut self, expression: &Value) {
        if let Some(path) = path(expression) {
            return self.reads.push(path);
        }
        self.reads_action |= expression["Var"] == "action";
        if let Some(mut tested) = path(&expression["has"]["left"]) {
            for name in tested_names(&expression["has"]) {
                tested.push(name.into());
                self.tests.push(tested.clone());
            }
        }
        parts(expression).for_each(|part| self.collect(part));
    }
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

/// The patterns that the target's text is tested against.
fn target_patterns(expression: &Value) -> Vec<String> {
    match path(&expression["like"]["left"]) {
        Some(path) if path == ["target"] => vec![pattern(&expression["like"])],
        _ => parts(expression).flat_map(target_patterns).collect(),
    }
}

/// A warning for a `permit` of all that is in a folder, in a policy that never tests for `..`.
fn path_prefix(rule: &Value) -> Option<Problem> {
    let patterns = target_patterns(rule);
    let folder = patterns.iter().find_map(|pattern| pattern.strip_suffix("/*"))?;
    Some(Problem::warning(
        format!("\"{folder}/*\" also matches \"{folder}/../other\", which is outside that folder"),
        r#"add a `forbid` with `when { context has target && context.target like "*..*" }`"#,
    ))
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
        let rules = self.rules.policies().map(|rule| (rule, rule.to_json().unwrap_or_default()));
        let rules: Vec<_> = rules.collect();
        let mut all_patterns = rules.iter().flat_map(|(_, json)| target_patterns(json));
        let refuses_dots = all_patterns.any(|pattern| pattern.contains(".."));
        for (rule, json) in rules {
            let covered = covered_skills(&json, skills);
            let mut context_use = ContextUse::default();
            context_use.collect(&json["conditions"]);
            let offset = self.details[rule.id()].offset;
            let mut problems = context_use.problems(&covered);
            problems.extend(types::problems(&json, &covered));
            if rule.effect() == Effect::Permit && !refuses_dots {
                problems.extend(path_prefix(&json));
            }
            // A rule with a mistake often cannot match either, and the mistake says more.
            if !problems.iter().any(|problem| problem.is_error) {
                problems.extend(reachable::problem(&json, &covered));
            }
            let found = problems.into_iter().map(|Problem { is_error, problem, advice }| Finding {
                offset,
                error: is_error,
                problem,
                advice,
            });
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
    /// What is wrong with each path that the rule uses, for each of its skills.
    fn problems(&self, skills: &[&SkillProfile]) -> Vec<Problem> {
        let paths = self.reads.iter().chain(&self.tests);
        paths.flat_map(|path| self.check_path(path, skills)).collect()
    }

    fn check_path(&self, path: &[String], skills: &[&SkillProfile]) -> Vec<Problem> {
        let name = format!("context.{}", path.join("."));
        // `decimals` has just the members that `input` has.
        let is_input = |name: &String| name == "input" || name == "decimals";
        let is_tested = |length: usize| {
            self.tests.iter().any(|test| {
                test[1..] == path[1..length]
                    && (test[0] == path[0] || is_input(&test[0]) && is_input(&path[0]))
            })
        };
        let lookups: Vec<_> =
            skills.iter().map(|skill| (&skill.id, look_up(skill, path))).collect();
        let is_nowhere = lookups.iter().all(|(_, lookup)| matches!(lookup, Lookup::Missing { .. }));
        let problems = lookups.into_iter().filter_map(|(skill, lookup)| match lookup {
            Lookup::Missing { advice, .. } if is_nowhere => {
                Some(Problem::error(format!("{skill} has no {name}"), advice))
            }
            Lookup::Missing { at, .. } if !is_tested(at) && !self.reads_action => {
                let problem = format!(
                    "{skill} has no {name}, so this rule can reject its requests with POLICY_ERROR"
                );
                let advice = "name the actions that the rule is for, or test with `has` first";
                Some(Problem::error(problem, advice))
            }
            Lookup::Present { optional_at: Some(at), .. } if !is_tested(at) => {
                let problem = format!(
                    "{name} is optional in {skill}, and a request without it is \
                     rejected with POLICY_ERROR"
                );
                Some(Problem::warning(problem, "test with `has` first"))
            }
            _ => None,
        });
        problems.collect()
    }
}
