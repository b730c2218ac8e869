//! Who is who under today's config.

use std::collections::BTreeMap;

use countersign_trust::{Identity, Oidc, oidc};
use schemars::JsonSchema;
use serde::Deserialize;

use super::profile::names_skill;
use super::seat_set::Voter;
use crate::model::{CastVote, Channel, Decision, Plan};

/// Lets its holder decide the requests that ask one of its groups.
pub const APPROVE_SCOPE: &str = "approve";
/// Lets its holder read every request of its tenant, and decide none.
pub const OBSERVE_SCOPE: &str = "observe";

/// An identity that the gate's own config defines.
pub struct Member {
    pub identity: Identity,
    pub break_glass: Option<BreakGlass>,
    /// Their Slack user id.
    pub slack: Option<String>,
}

/// When an identity may skip the quorum.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BreakGlass {
    WhenProviderDown,
    Always,
}

/// An agent that decides requests.
#[derive(Clone)]
pub struct Supervisor {
    /// Its name, tenant, groups and person.
    pub identity: Identity,
    /// The skills whose requests it may decide.
    pub skills: Vec<String>,
    /// The group of people that gets its seat when it does not decide.
    pub escalate_to: String,
}

impl Supervisor {
    pub(crate) fn decides(&self, plan: &Plan) -> bool {
        self.skills.iter().any(|name| names_skill(name, &plan.skill, &plan.server))
    }
}

pub(crate) struct Roster {
    /// By name.
    pub members: BTreeMap<String, Member>,
    pub providers: Vec<Oidc>,
    /// By name.
    pub supervisors: BTreeMap<String, Supervisor>,
}

impl Roster {
    pub fn new(
        members: impl IntoIterator<Item = Member>,
        providers: Vec<Oidc>,
        supervisors: impl IntoIterator<Item = Supervisor>,
    ) -> Self {
        let members = members.into_iter().map(|member| (member.identity.name().into(), member));
        let agents = supervisors.into_iter().map(|agent| (agent.identity.name().into(), agent));
        Self { members: members.collect(), providers, supervisors: agents.collect() }
    }

    pub fn member(&self, name: &str) -> Option<Identity> {
        self.members.get(name).map(|member| member.identity.clone())
    }

    /// The rights that someone has today, given the identity that they once had. `None` if the
    /// config no longer has them or their provider, or no longer admits them.
    ///
    /// A provider's identity keeps the groups that its token had, since only a new token could
    /// say otherwise. Today's settings for that provider are applied to those.
    pub fn rights_today(&self, earlier: &Identity) -> Option<Identity> {
        if earlier.issuer().is_empty() {
            return self.member(earlier.name());
        }
        let provider = self.providers.iter().find(|known| known.issuer() == earlier.issuer())?;
        oidc::as_of_today(provider, earlier)
    }

    /// A vote's voter with today's rights, unless those no longer allow a vote on this plan.
    pub fn voter_today(
        &self,
        CastVote { vote, identity }: &CastVote,
        plan: &Plan,
    ) -> Option<Voter> {
        let identity = match vote.channel {
            Channel::Agent => {
                let supervisor = self.supervisors.get(&vote.by)?;
                supervisor.decides(plan).then(|| supervisor.identity.clone())?
            }
            _ if vote.decision == Decision::Escalate => return None,
            _ => self.rights_today(identity).filter(|today| today.has_scope(APPROVE_SCOPE))?,
        };
        (identity.tenant() == plan.tenant).then_some(Voter { identity, channel: vote.channel })
    }

    /// Whether `identity` is the same person as `earlier`, either as they were then or as the
    /// config has them now.
    pub fn is_same_person(&self, identity: &Identity, earlier: &Identity) -> bool {
        identity.is_same_person(earlier)
            || self.rights_today(earlier).is_some_and(|today| identity.is_same_person(&today))
    }

    /// When this identity may break glass, if ever. Only a member can, since breaking glass is for
    /// when the providers fail.
    pub fn break_glass(&self, identity: &Identity) -> Option<BreakGlass> {
        self.members.get(identity.name())?.break_glass
    }
}
