//! A grant, in the same words on every channel.

use std::fmt;
use std::num::NonZeroU32;

use countersign_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{GrantCitation, Plan};
use crate::rules::grants::Grant;

/// A grant, as people are shown it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantView {
    #[serde(flatten)]
    pub citation: GrantCitation,
    pub requester: String,
    pub skill: String,
    /// Unset if it is for any input, or for one input of a skill with no target.
    pub target: Option<String>,
    pub any_input: bool,
    pub since: Timestamp,
    /// How many calls it may cover, and how many it has.
    pub uses: Option<NonZeroU32>,
    pub used: u32,
}

impl GrantView {
    pub(crate) fn of(grant: &Grant) -> Self {
        Self {
            citation: grant.citation(),
            requester: grant.plan.requester.clone(),
            skill: grant.plan.skill.clone(),
            target: grant.plan.target.clone().filter(|_| !grant.any_input),
            any_input: grant.any_input,
            since: grant.since,
            uses: grant.max_uses,
            used: grant.used,
        }
    }

    /// What it lets its requester do, in a sentence.
    pub fn covers(&self) -> String {
        reach(&self.requester, &self.skill, self.target.as_deref(), self.any_input)
    }

    /// Such as "2 of 5", or "2, with no limit".
    pub fn use_in_words(&self) -> String {
        match self.uses {
            Some(uses) => format!("{} of {uses}", self.used),
            None => format!("{}, with no limit", self.used),
        }
    }
}

impl fmt::Display for GrantView {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let GrantCitation { id, until, .. } = &self.citation;
        let uses = self.uses.map(|uses| format!(", up to {uses} more times")).unwrap_or_default();
        write!(f, "{}{uses}, until {until} ({id})", self.covers())
    }
}

/// What a grant that is given on this plan would let its requester do, in a sentence.
pub fn would_cover(plan: &Plan, any_input: bool) -> String {
    reach(&plan.requester, &plan.skill, plan.target.as_deref(), any_input)
}

fn reach(requester: &str, skill: &str, target: Option<&str>, any_input: bool) -> String {
    let reach = match target {
        _ if any_input => "with any input, on anything that it can reach".into(),
        Some(target) => format!("on {target:?}, whatever the rest of its input"),
        None => "with exactly the same input".into(),
    };
    format!("{requester} may use {skill} {reach}")
}
