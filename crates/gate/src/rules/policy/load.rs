//! Reading a policy file. Whatever could silently drop a rule or an approval is an error here.

use std::collections::{BTreeSet, HashMap};

use cedar_policy::{Effect, PolicySet};
use countersign_trust::digest;
use miette::Diagnostic;

use super::condition::Condition;
use super::parsed::{Finding, Policy, RuleDetails};
use crate::model::{Channel, TargetNames, suggest};
use crate::rules::seats::Seats;

const ANNOTATIONS: [&str; 3] = ["approval", "channels", "id"];
const ENTITY_TYPES: [&str; 4] = ["Caller", "Group", "Action", "Target"];

/// A mistake in a policy, with the byte offset that it is at.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct PolicyError {
    pub offset: usize,
    pub problem: String,
    pub advice: String,
}

/// What the config defines, and so what a policy can mean.
#[derive(Default)]
pub struct KnownNames<'a> {
    pub skills: Vec<&'a str>,
    pub callers: Vec<&'a str>,
    pub groups: Vec<&'a str>,
    /// The groups that have an approver.
    pub staffed: Vec<&'a str>,
    /// A provider's callers and groups are known only from its tokens.
    pub has_providers: bool,
}

impl KnownNames<'_> {
    /// A problem and its advice, for each group of these seats that nobody is in.
    fn unstaffed(&self, seats: &Seats) -> Vec<(String, String)> {
        let empty = seats.groups().filter(|it| !self.has_providers && !self.staffed.contains(it));
        empty
            .map(|it| (format!("the group {it:?} has no approver"), suggest(it, &self.staffed)))
            .collect()
    }

    /// The same for a guard's or a freeze's seats. Those that cannot be read are refused elsewhere.
    pub fn warnings_about(&self, seats: &str) -> Vec<(String, String)> {
        seats.parse().map(|it| self.unstaffed(&it)).unwrap_or_default()
    }
}

impl Policy {
    pub fn parse(source: &str, names: &KnownNames) -> Result<Self, PolicyError> {
        let rules: PolicySet = source.parse().map_err(|error: cedar_policy::ParseErrors| {
            let label = error.labels().and_then(|mut labels| labels.next());
            let advice = error
                .help()
                .map(|it| it.to_string())
                .or(label.as_ref().and_then(|it| it.label().map(Into::into)));
            PolicyError {
                offset: label.map_or(0, |it| it.offset()),
                problem: error.to_string(),
                advice: advice
                    .unwrap_or("a rule looks like `permit (principal, action, resource);`".into()),
            }
        })?;
        let locate = |rule: String, word: &str, problem: String, advice: String| {
            let offset = source.find(&rule).map_or(0, |start| start + rule.find(word).unwrap_or(0));
            PolicyError { offset, problem, advice }
        };
        if let Some(template) = rules.templates().next() {
            return Err(locate(
                template.to_string(),
                "?",
                "a template never applies".into(),
                "name the caller or target in place of the `?` slot".into(),
            ));
        }
        let (mut details, mut findings) = (HashMap::new(), Vec::new());
        for rule in rules.policies() {
            let mut warnings = Vec::new();
            let seats = check(rule, names, &mut warnings).map_err(|(word, problem, advice)| {
                locate(rule.to_string(), &word, problem, advice)
            })?;
            let offset = source.find(&rule.to_string()).unwrap_or(0);
            warnings.extend(seats.iter().flat_map(|it| names.unstaffed(it)));
            findings.extend(warnings.into_iter().map(|(problem, advice)| Finding {
                offset,
                error: false,
                problem,
                advice,
            }));
            let line = || format!("line {}", source[..offset].matches('\n').count() + 1);
            let name = rule.annotation("id").map_or_else(line, Into::into);
            details.insert(
                rule.id().clone(),
                RuleDetails { name, offset, seats, condition: condition(rule) },
            );
        }
        let version = digest::of(&source.lines().collect::<Vec<_>>());
        Ok(Self { source: source.into(), rules, details, warnings: findings, version })
    }

    /// This policy with a target's name wherever it quotes that target's id, if it does anywhere.
    pub(super) fn with_name_for_id(&self, TargetNames { id, name }: &TargetNames) -> Option<Self> {
        let [id, name] = [id, name].map(|text| format!("\"{}\"", text.escape_default()));
        let source = self.source.contains(&id).then(|| self.source.replace(&id, &name))?;
        let rules: PolicySet = source.parse().ok()?;
        // Cedar numbers rules in their order, so each has the id that it had.
        let details = rules.policies().map(|rule| {
            let RuleDetails { name, offset, seats, .. } = self.details.get(rule.id())?;
            let (name, seats) = (name.clone(), seats.clone());
            Some((
                rule.id().clone(),
                RuleDetails { name, offset: *offset, seats, condition: condition(rule) },
            ))
        });
        let details = details.collect::<Option<_>>()?;
        Some(Self { source, rules, details, warnings: Vec::new(), version: self.version.clone() })
    }
}

fn condition(rule: &cedar_policy::Policy) -> Condition {
    Condition::of(&rule.to_json().unwrap_or_default())
}

/// A rule's seats; or the word at fault, the problem and the advice.
fn check(
    rule: &cedar_policy::Policy,
    names: &KnownNames,
    warnings: &mut Vec<(String, String)>,
) -> Result<Option<Seats>, (String, String, String)> {
    if let Some((name, _)) = rule.annotations().find(|(name, _)| !ANNOTATIONS.contains(name)) {
        return Err((
            format!("@{name}"),
            format!("unknown annotation `@{name}`"),
            suggest(name, ANNOTATIONS),
        ));
    }
    for entity in rule.entity_literals() {
        let (kind, id) = (entity.type_name().to_string(), entity.id().unescaped());
        if !ENTITY_TYPES.contains(&kind.as_str()) {
            return Err((
                format!("{kind}::"),
                format!("unknown entity type `{kind}`"),
                suggest(&kind, ENTITY_TYPES),
            ));
        }
        let (what, known) = match kind.as_str() {
            "Action" => ("skill", &names.skills),
            "Caller" => ("identity", &names.callers),
            "Group" => ("group", &names.groups),
            _ => continue,
        };
        if known.contains(&id) {
            continue;
        }
        // A rule may outlive a caller or wait for a group, but a near miss is a typo that lifts the rule.
        let is_near = |name: &&str| {
            strsim::damerau_levenshtein(&name.to_lowercase(), &id.to_lowercase()) <= 1
        };
        let may_be_a_providers = names.has_providers && (kind == "Group" || id.contains('#'));
        if kind == "Action" || !may_be_a_providers && known.iter().any(is_near) {
            return Err((
                entity.to_string(),
                format!("there is no {what} {id:?}"),
                suggest(id, known),
            ));
        }
        if !may_be_a_providers || known.iter().any(is_near) {
            warnings.push((format!("the config has no {what} {id:?}"), suggest(id, known)));
        }
    }
    let channels = rule
        .annotation("channels")
        .map(channels)
        .transpose()
        .map_err(|(problem, advice)| ("@channels".into(), problem, advice))?;
    let Some(text) = rule.annotation("approval") else {
        let alone = |_| {
            Err((
                "@channels".into(),
                "`@channels` limits approvals, and this rule asks for none".into(),
                "add `@approval`".into(),
            ))
        };
        return channels.map_or(Ok(None), alone);
    };
    let at_annotation =
        |problem: String, advice: &str| ("@approval".into(), problem, advice.into());
    if rule.effect() == Effect::Forbid {
        return Err(at_annotation(
            "a `forbid` cannot be approved".into(),
            "put `@approval` on a `permit`",
        ));
    }
    let advice =
        "write seats as `[N of] GROUP`, joined by `and`: @approval(\"2 of sre and guardrail\")";
    let seats: Seats = text.parse().map_err(|problem| at_annotation(problem, advice))?;
    Ok(Some(channels.iter().fold(seats, Seats::only_by)))
}

/// Reads names joined by commas; or gives the problem and the advice.
fn channels(text: &str) -> Result<BTreeSet<Channel>, (String, String)> {
    let names = Channel::ALL.map(|it| it.to_string());
    let find = |name: &str| {
        let found = Channel::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| (format!("{name:?} is not a channel"), suggest(name, &names)))
    };
    text.split(',').map(str::trim).map(find).collect()
}
