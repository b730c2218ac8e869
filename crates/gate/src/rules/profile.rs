//! What the rules know of a skill.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_trust::Identity;
use serde_json::{Map, Value};

use crate::model::{Ending, Plan, Reason};

/// The scope that a caller needs for this skill.
pub fn scope_of(skill_id: &str) -> String {
    format!("skill:{skill_id}")
}

/// The name that stands for all the skills of an exposed backend, in the config and after `skill:`
/// in a scope.
pub fn wildcard_of(backend: &str) -> String {
    format!("{backend}.*")
}

/// Whether a name in the config or in a scope stands for this skill: as its id, or as `NAME.*` for
/// all the skills of the exposed backend `NAME`.
pub fn stands_for(name: &str, skill_id: &str) -> bool {
    let rest = name.strip_suffix(".*").and_then(|backend| skill_id.strip_prefix(backend));
    name == skill_id || rest.is_some_and(|rest| rest.starts_with(['.', '/']))
}

/// The same for a skill on this backend. `NAME.*` leaves out a skill of another backend, whatever
/// its id.
pub(crate) fn names_skill(name: &str, skill_id: &str, backend: &str) -> bool {
    stands_for(name, skill_id) && name.strip_suffix(".*").is_none_or(|named| named == backend)
}

/// Whether a name in the config is one of the `known` ones. Those include `NAME.*` for each exposed
/// backend, which stands for tools that it may have later too.
pub fn is_known(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
    let may_be_skill = match name.split_once(['.', '/']) {
        Some((_, rest)) if name.ends_with(&format!(".{rest}")) => !rest.contains('*'),
        Some((_, rest)) => ["resources", "prompts"].contains(&rest),
        None => false,
    };
    let mut known = known.into_iter();
    known.any(|known| known.as_ref() == name || may_be_skill && stands_for(known.as_ref(), name))
}

/// A skill as plain values, without the means to read or call anything.
#[derive(Default)]
pub(crate) struct SkillProfile {
    pub id: String,
    /// The backend's name in the config.
    pub backend: String,
    /// Whether it is in its backend's action group, as the skills of an exposed backend are.
    pub is_grouped: bool,
    /// See [`Plan::setup`].
    pub setup: String,
    /// Tells apart targets that have the same name on the same backend.
    pub namespace: String,
    /// Where targets have an id as well as a name: the member of the input that holds either.
    pub target_argument: Option<&'static str>,
    /// Whether its input can name a target.
    pub has_target: bool,
    pub read_only: bool,
    /// Whether a call with no known result may be made again.
    pub idempotent: bool,
    /// Whether any of its arguments, facts or results is secret.
    pub has_secrets: bool,
    /// What one call counts for in a guard's `max_cost`.
    pub cost: u64,
    /// The schemas of what a policy can read as `context.input` and `context.facts`.
    pub input_schema: Value,
    pub facts_schema: Value,
    /// What the gate puts in a call for each member that its input leaves out.
    pub defaults: Map<String, Value>,
}

/// By id.
pub(crate) type SkillProfiles = BTreeMap<String, Arc<SkillProfile>>;

impl SkillProfile {
    pub fn scope(&self) -> String {
        scope_of(&self.id)
    }

    /// The policy's action group that it is in.
    pub fn group(&self) -> Option<&str> {
        self.is_grouped.then_some(&self.backend)
    }

    /// Whether this identity has its scope, or that of its whole group.
    pub fn is_open_to(&self, identity: &Identity) -> bool {
        identity.has_scope(&self.scope())
            || self.group().is_some_and(|group| identity.has_scope(&scope_of(&wildcard_of(group))))
    }
}

/// The skill that a plan is for, unless it has been removed or set up differently since.
pub(crate) fn skill_of<'a>(
    skills: &'a SkillProfiles,
    plan: &Plan,
) -> Result<&'a SkillProfile, Ending> {
    match skills.get(&plan.skill) {
        Some(skill) if skill.setup == plan.setup && skill.backend == plan.server => Ok(skill),
        _ => Err(Ending::new(
            Reason::PlanStale,
            "The skill, or the settings of it or its server, have changed since the plan was made",
        )),
    }
}
