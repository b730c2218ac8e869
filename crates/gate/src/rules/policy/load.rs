//! Reading a policy file. Whatever could silently drop a rule or an approval is an error here.

use std::collections::{BTreeSet, HashMap};

use cedar_policy::{ActionConstraint, Effect, EntityUid, PolicySet};
use countersign_trust::digest;
use miette::Diagnostic;
use strum::VariantArray;

use super::condition::Condition;
use super::context::{ENTITY_TYPES, NamedMembers};
use super::parsed::{Finding, Policy, RuleDetails};
use crate::model::{Channel, GrantLimit, TargetNames, suggest};
use crate::rules::profile::{is_known, wildcard_of};
use crate::rules::seats::{SEATS_ADVICE, Seats};

const ANNOTATIONS: [&str; 4] = ["approval", "channels", "grant", "id"];

/// An error that stops a policy from loading, with its byte offset in the file.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct PolicyError {
    pub offset: usize,
    pub problem: String,
    pub advice: String,
}

/// The names that the config defines, and that a policy can therefore refer to.
#[derive(Default)]
pub struct KnownNames<'a> {
    /// Each skill's id, and `NAME.*` for each exposed backend.
    pub skills: Vec<String>,
    pub callers: Vec<&'a str>,
    pub groups: Vec<&'a str>,
    /// The groups that have an approver.
    pub staffed: Vec<&'a str>,
    /// Whether there is an identity provider. Its callers and groups are known only from its
    /// tokens, so they cannot be checked here.
    pub has_providers: bool,
}

/// Something in a rule that may be wrong, but does not stop the policy from loading.
struct Warning {
    problem: String,
    advice: String,
}

/// An error in one rule, not yet located in the file.
struct RuleError {
    /// The text in the rule that the error points at.
    at: String,
    problem: String,
    advice: String,
}

impl RuleError {
    fn new(at: impl Into<String>, problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { at: at.into(), problem: problem.into(), advice: advice.into() }
    }

    /// `rule` is the rule's text, and `source` the file's.
    fn locate(self, rule: &str, source: &str) -> PolicyError {
        let offset = source.find(rule).map_or(0, |start| start + rule.find(&self.at).unwrap_or(0));
        PolicyError { offset, problem: self.problem, advice: self.advice }
    }
}

impl KnownNames<'_> {
    /// Whether this is an exposed backend, and so an action group.
    fn is_group(&self, name: &str) -> bool {
        self.skills.contains(&wildcard_of(name))
    }

    /// A warning for each group of these seats that has no approver.
    fn unstaffed(&self, seats: &Seats) -> Vec<Warning> {
        let empty =
            seats.groups().filter(|group| !self.has_providers && !self.staffed.contains(group));
        let warn = |group| Warning {
            problem: format!("the group {group:?} has no approver"),
            advice: suggest(group, &self.staffed),
        };
        empty.map(warn).collect()
    }

    /// A problem and its advice, for each group of a guard's or a freeze's seats that has no
    /// approver. Seats that cannot be parsed give none, since they are refused elsewhere.
    pub fn warnings_about(&self, seats: &str) -> Vec<(String, String)> {
        let warnings = seats.parse().map(|seats| self.unstaffed(&seats)).unwrap_or_default();
        warnings.into_iter().map(|Warning { problem, advice }| (problem, advice)).collect()
    }
}

impl Policy {
    pub fn parse(source: &str, names: &KnownNames) -> Result<Self, PolicyError> {
        let rules: PolicySet = source.parse().map_err(|errors| syntax_error(&errors))?;
        if let Some(template) = rules.templates().next() {
            let advice = "name the caller or target in place of the `?` slot";
            let error = RuleError::new("?", "a template never applies", advice);
            return Err(error.locate(&template.to_string(), source));
        }
        let mut details = HashMap::new();
        let mut warnings = Vec::new();
        for rule in rules.policies() {
            let text = rule.to_string();
            let (seats, rule_warnings) =
                check_rule(rule, names).map_err(|error| error.locate(&text, source))?;
            let offset = source.find(&text).unwrap_or(0);
            for Warning { problem, advice } in rule_warnings {
                warnings.push(Finding { offset, error: false, problem, advice });
            }
            let line = || format!("line {}", source[..offset].matches('\n').count() + 1);
            let name = rule.annotation("id").map_or_else(line, Into::into);
            let grant = parse_grant(rule).map_err(|error| error.locate(&text, source))?;
            let json = rule.to_json().unwrap_or_default();
            // As text, since a digest of JSON would round a large number.
            let (digest, condition) = (digest::of(&json.to_string()), Condition::of(&json));
            let rule_details = RuleDetails { name, offset, seats, grant, digest, condition };
            details.insert(rule.id().clone(), rule_details);
        }
        let named =
            NamedMembers::named(|name| details.values().any(|rule| rule.condition.names(name)));
        let version = digest::of(&source.lines().collect::<Vec<_>>());
        Ok(Self { source: source.into(), rules, details, warnings, version, named })
    }

    /// A copy of this policy in which each quoted id of the target is replaced by its name. `None`
    /// if the policy never quotes that id.
    pub(super) fn with_name_for_id(&self, TargetNames { id, name }: &TargetNames) -> Option<Self> {
        let [id, name] = [id, name].map(|text| format!("\"{}\"", text.escape_default()));
        let source = self.source.contains(&id).then(|| self.source.replace(&id, &name))?;
        let rules: PolicySet = source.parse().ok()?;
        // Cedar numbers rules by position, so each rule has the same id in the copy.
        let details = rules.policies().map(|rule| {
            let condition = Condition::of(&rule.to_json().unwrap_or_default());
            let details = self.details.get(rule.id())?.clone();
            Some((rule.id().clone(), RuleDetails { condition, ..details }))
        });
        let details = details.collect::<Option<_>>()?;
        let (version, named) = (self.version.clone(), self.named.clone());
        Some(Self { source, rules, details, warnings: Vec::new(), version, named })
    }
}

fn syntax_error(errors: &cedar_policy::ParseErrors) -> PolicyError {
    let label = errors.labels().and_then(|mut labels| labels.next());
    let help = errors.help().map(|help| help.to_string());
    let advice = help.or(label.as_ref().and_then(|label| label.label().map(Into::into)));
    PolicyError {
        offset: label.map_or(0, |label| label.offset()),
        problem: errors.to_string(),
        advice: advice
            .unwrap_or("a rule looks like `permit (principal, action, resource);`".into()),
    }
}

/// Checks a rule's annotations and names. Returns the seats that it asks for, and its warnings.
fn check_rule(
    rule: &cedar_policy::Policy,
    names: &KnownNames,
) -> Result<(Option<Seats>, Vec<Warning>), RuleError> {
    if let Some((name, _)) = rule.annotations().find(|(name, _)| !ANNOTATIONS.contains(name)) {
        let problem = format!("unknown annotation `@{name}`");
        return Err(RuleError::new(format!("@{name}"), problem, suggest(name, ANNOTATIONS)));
    }
    let mut warnings = Vec::new();
    for entity in rule.entity_literals() {
        warnings.extend(check_entity(&entity, names)?);
    }
    if let ActionConstraint::Eq(action) = rule.action_constraint()
        && names.is_group(action.id().unescaped())
    {
        let problem = format!("{action} is a group of skills, and no request's action equals it");
        return Err(RuleError::new(
            action.to_string(),
            problem,
            format!("write `action in {action}`"),
        ));
    }
    let seats = parse_seats(rule)?;
    warnings.extend(seats.iter().flat_map(|seats| names.unstaffed(seats)));
    Ok((seats, warnings))
}

/// Checks that an entity that a rule names is in the config.
///
/// An unknown skill is an error. An unknown caller or group is only a warning, since a rule may
/// outlive a caller or be written before its group. But a name one edit from a known one is an
/// error, since that is a typo which would disable the rule. A name that could come from an
/// identity provider is judged one level more leniently.
fn check_entity(entity: &EntityUid, names: &KnownNames) -> Result<Option<Warning>, RuleError> {
    let kind = entity.type_name().to_string();
    let id = entity.id().unescaped();
    if !ENTITY_TYPES.contains(&kind.as_str()) {
        let problem = format!("unknown entity type `{kind}`");
        return Err(RuleError::new(format!("{kind}::"), problem, suggest(&kind, ENTITY_TYPES)));
    }
    let skills = names.skills.iter().map(String::as_str).collect();
    let (what, known) = match kind.as_str() {
        "Action" => ("skill", &skills),
        "Caller" => ("identity", &names.callers),
        "Group" => ("group", &names.groups),
        _ => return Ok(None),
    };
    if let Some(group) = id.strip_suffix(".*").filter(|_| kind == "Action") {
        let advice = format!("write `action in Action::{group:?}`");
        return Err(RuleError::new(entity.to_string(), "an action's name has no `*`", advice));
    }
    if known.contains(&id) || kind == "Action" && (names.is_group(id) || is_known(id, known)) {
        return Ok(None);
    }
    let is_near_miss = known
        .iter()
        .any(|name| strsim::damerau_levenshtein(&name.to_lowercase(), &id.to_lowercase()) <= 1);
    let may_be_from_provider = names.has_providers && (kind == "Group" || id.contains('#'));
    if kind == "Action" || !may_be_from_provider && is_near_miss {
        let problem = format!("there is no {what} {id:?}");
        return Err(RuleError::new(entity.to_string(), problem, suggest(id, known)));
    }
    Ok((!may_be_from_provider || is_near_miss).then(|| Warning {
        problem: format!("the config has no {what} {id:?}"),
        advice: suggest(id, known),
    }))
}

/// The seats of a rule's `@approval`, limited to its `@channels`.
fn parse_seats(rule: &cedar_policy::Policy) -> Result<Option<Seats>, RuleError> {
    let channels = rule.annotation("channels").map(parse_channels).transpose()?;
    let Some(text) = rule.annotation("approval") else {
        if channels.is_some() {
            let problem = "`@channels` limits approvals, and this rule asks for none";
            return Err(RuleError::new("@channels", problem, "add `@approval`"));
        }
        return Ok(None);
    };
    let error = |problem: String, advice: &str| RuleError::new("@approval", problem, advice);
    if rule.effect() == Effect::Forbid {
        return Err(error("a `forbid` cannot be approved".into(), "put `@approval` on a `permit`"));
    }
    let seats: Seats = text.parse().map_err(|problem| error(problem, SEATS_ADVICE))?;
    Ok(Some(match &channels {
        Some(channels) => seats.only_by(channels),
        None => seats,
    }))
}

fn parse_grant(rule: &cedar_policy::Policy) -> Result<Option<GrantLimit>, RuleError> {
    let Some(text) = rule.annotation("grant") else { return Ok(None) };
    if rule.annotation("approval").is_none() {
        let problem = "`@grant` extends an approval, and this rule asks for none";
        return Err(RuleError::new("@grant", problem, "add `@approval`, or remove it"));
    }
    text.parse().map(Some).map_err(|_| {
        let advice =
            r#"write the longest that it may last: @grant("1h"), or @grant("1h, any input")"#;
        RuleError::new("@grant", format!("{text:?} is not a limit for a grant"), advice)
    })
}

/// Parses the names of channels, joined by commas.
fn parse_channels(text: &str) -> Result<BTreeSet<Channel>, RuleError> {
    let names: Vec<_> = Channel::VARIANTS.iter().map(Channel::to_string).collect();
    let find = |name: &str| {
        let found = Channel::VARIANTS.iter().copied().find(|channel| channel.to_string() == name);
        found.ok_or_else(|| {
            RuleError::new("@channels", format!("{name:?} is not a channel"), suggest(name, &names))
        })
    };
    text.split(',').map(str::trim).map(find).collect()
}
