//! The config that a ruling depends on, as it stands at one moment.

use std::sync::Arc;

use countersign_trust::digest;

use super::policy::{self, Policy};
use super::profile::{self, SkillProfile, SkillProfiles};
use super::roster::{Member, Roster};
use crate::model::{Ending, Plan};

/// A reload replaces the whole rulebook, so one ruling never mixes an old policy with new rights.
#[derive(Clone)]
pub(crate) struct Rulebook {
    /// With no policy, a read runs at once and a change needs any one approver.
    pub policy: Option<Arc<Policy>>,
    pub roster: Arc<Roster>,
    pub skills: SkillProfiles,
    /// A digest of what a reload can change: the policy and the members. Replicas that have the
    /// same of both have the same version.
    pub version: String,
}

impl Rulebook {
    pub fn new(policy: Option<Policy>, roster: Roster, skills: SkillProfiles) -> Self {
        let identities: Vec<_> = roster.members.values().map(|member| &member.identity).collect();
        let version = digest::of(&(policy::version(policy.as_ref()), identities));
        Self { policy: policy.map(Arc::new), roster: roster.into(), skills, version }
    }

    /// This rulebook with another policy and other members.
    pub fn reloaded(&self, policy: Option<Policy>, members: Vec<Member>) -> Self {
        let Roster { providers, supervisors, .. } = &*self.roster;
        let roster = Roster::new(members, providers.clone(), supervisors.values().cloned());
        Self::new(policy, roster, self.skills.clone())
    }

    pub fn policy_version(&self) -> &str {
        policy::version(self.policy.as_deref())
    }

    /// Whether the policy may say something else of the same request at another time.
    pub fn reads_time(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.reads_time())
    }

    pub fn allows_grants(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.allows_grants())
    }

    /// The skill that a plan is for. If that has changed since, the plan is stale.
    pub fn skill_of(&self, plan: &Plan) -> Result<&SkillProfile, Ending> {
        profile::skill_of(&self.skills, plan)
    }
}
