//! What the rules know of a skill.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::model::{Ending, Plan, Reason};

/// The scope that a caller needs for this skill.
pub fn scope_of(skill_id: &str) -> String {
    format!("skill:{skill_id}")
}

/// A skill as plain values, without the means to read or call anything.
#[derive(Default)]
pub(crate) struct SkillProfile {
    pub id: String,
    /// The backend's name in the config.
    pub backend: String,
    /// See [`Plan::setup`].
    pub setup: String,
    /// Tells apart targets that have the same name on the same backend.
    pub namespace: String,
    /// Where targets have an id as well as a name: the member of the input that holds either.
    pub target_argument: Option<&'static str>,
    pub read_only: bool,
    /// Whether any of its arguments, facts or results is secret.
    pub has_secrets: bool,
    /// What one call counts for in a guard's `max_cost`.
    pub cost: u64,
    /// The schemas of what a policy can read as `context.input` and `context.facts`.
    pub input_schema: Value,
    pub facts_schema: Value,
}

/// By id.
pub(crate) type SkillProfiles = BTreeMap<String, Arc<SkillProfile>>;

impl SkillProfile {
    pub fn scope(&self) -> String {
        scope_of(&self.id)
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
            "The settings of the skill or of its server have changed since the plan was made",
        )),
    }
}
