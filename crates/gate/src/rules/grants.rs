//! Grants: when votes make one, which calls it serves, and when it has lapsed.
//!
//! A grant stands in for its granters' votes on the policy's seats, and for nothing else. Every
//! call under it has its own plan and ruling. `records/grants.rs` stores them and counts their
//! uses.

use std::num::NonZeroU32;
use std::time::Duration;

use countersign_protocol::Timestamp;
use countersign_trust::{Identity, digest};
use serde::{Deserialize, Serialize};

use super::roster::Roster;
use super::rulebook::Rulebook;
use super::seat_set::Voter;
use super::seats::Seats;
use crate::model::{CastVote, GrantCitation, GrantLimit, Plan};

/// How long a sign-in to the console lasts. The groups of someone who came through a provider are
/// known only from that, so their grant lasts no longer.
pub const SIGN_IN_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// The requests that a grant covers, unless it is for any input. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reach {
    /// By its id, where it has one.
    Target(String),
    /// By its digest.
    Input(String),
}

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Grant {
    /// The outline of the plan whose approvers made it, and that plan's requester.
    pub plan: Plan,
    pub requester: Identity,
    pub reach: Reach,
    pub any_input: bool,
    /// The votes that asked for it, and the policy's seats, which they filled.
    pub granters: Vec<CastVote>,
    pub seats: Seats,
    /// The digests of the rules that allowed it.
    pub rules: Vec<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    pub max_uses: Option<NonZeroU32>,
    pub used: u32,
}

impl Grant {
    /// A plan makes at most one grant.
    pub fn id(&self) -> String {
        let digest = digest::of(&("grant", &self.plan.task_id, self.plan.number));
        digest[digest.len() - 16..].into()
    }

    pub fn citation(&self) -> GrantCitation {
        GrantCitation {
            id: self.id(),
            task_id: self.plan.task_id.clone(),
            granters: self.granters.iter().map(|cast| cast.vote.person.clone()).collect(),
            until: self.until,
        }
    }

    /// Whether it has time and uses left.
    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.until && self.max_uses.is_none_or(|max| self.used < max.get())
    }

    /// Its granters with today's rights, less any who may no longer approve for its requester.
    pub fn voters(&self, roster: &Roster) -> Vec<Voter> {
        let today = self.granters.iter().filter_map(|cast| roster.voter_today(cast, &self.plan));
        today.filter(|voter| !roster.is_same_person(&voter.identity, &self.requester)).collect()
    }

    /// Why it must end under these rules, if it must.
    pub fn lapse(&self, rules: &Rulebook) -> Option<&'static str> {
        let Ok(skill) = rules.skill_of(&self.plan) else { return Some("the skill has changed") };
        let policy = rules.policy.as_deref();
        if !self.rules.iter().all(|rule| policy.is_some_and(|policy| policy.has_rule(rule))) {
            return Some("a rule that allowed it has changed");
        }
        let requester = rules.roster.rights_today(&self.requester);
        if !requester.is_some_and(|today| skill.is_open_to(&today)) {
            return Some("its requester may no longer use the skill");
        }
        let voters = self.voters(&rules.roster);
        let is_backed = voters.len() == self.granters.len()
            && voters.iter().all(|voter| self.seats.has_one_for(voter))
            && self.seats.left_open_by(&voters).is_empty();
        (!is_backed).then_some("a granter has lost the right to approve it")
    }

    /// This grant with a granter's rights as a newer token has them. `None` if they are no granter.
    pub fn knowing(&self, newer: &Identity) -> Option<Self> {
        let place = self.granters.iter().position(|cast| cast.identity.name() == newer.name())?;
        let mut grant = self.clone();
        grant.granters[place].identity = newer.clone();
        Some(grant)
    }

    /// Whether this plan shows that the tool takes other input than when the grant was made.
    pub fn is_for_older_tool(&self, plan: &Plan) -> bool {
        self.plan.tool == plan.tool && self.plan.tool_schema != plan.tool_schema
    }

    /// Whether it stands in for the votes on a call, if it has a use left for that.
    pub fn serves(&self, rules: &Rulebook, call: &GrantedCall, now: Timestamp) -> bool {
        let GrantedCall { plan, reach, seats, limit } = call;
        let (ours, theirs) = (&self.plan, plan);
        (&ours.tenant, &ours.requester, &ours.skill)
            == (&theirs.tenant, &theirs.requester, &theirs.skill)
            && (self.reach == *reach || self.any_input && limit.any_input)
            && now < self.until.min(self.since + limit.longest.0)
            && !self.is_for_older_tool(plan)
            && self.lapse(rules).is_none()
            && seats.left_open_by(&self.voters(&rules.roster)).is_empty()
    }
}

/// A call that a grant might serve, with what its own rules ask for and allow.
pub(crate) struct GrantedCall<'a> {
    pub plan: &'a Plan,
    pub reach: Reach,
    pub seats: &'a Seats,
    pub limit: GrantLimit,
}
