//! Asking the policy about one request.

use countersign_protocol::Timestamp;
use countersign_trust::Identity;

use super::condition::Unread;
use super::evaluate::{Asked, Forecast, PolicyAnswer};
use super::parsed::{Policy, version};
use crate::model::{Plan, TargetNames};
use crate::rules::profile::SkillProfile;
use crate::rules::seats::Seats;

/// All that a policy is told. The requester's claims are no part of it.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub skill: &'a SkillProfile,
    pub requester: &'a Identity,
    pub plan: &'a Plan,
    pub target_names: Option<&'a TargetNames>,
    pub now: Timestamp,
}

impl Question<'_> {
    /// The answer for a whole plan. With no policy, a read runs and a change needs any approver.
    pub fn ask(self, policy: Option<&Policy>) -> PolicyAnswer {
        let Some(policy) = policy else {
            let seats = if self.skill.read_only { Seats::default() } else { Seats::any_one() };
            return PolicyAnswer {
                seats: Ok(seats),
                rules: Vec::new(),
                asking: vec!["default".into()],
                version: version(None).into(),
                grant: None,
                overruled: Vec::new(),
            };
        };
        self.with_target_named(policy, Policy::answer)
    }

    /// Whether the answer for a whole plan rests on a test of the time.
    pub fn depends_on_time(self, policy: Option<&Policy>) -> bool {
        policy.is_some_and(|policy| self.with_target_named(policy, Policy::depends_on_time))
    }

    /// What can be said while the plan still lacks some facts, or its target's other name.
    pub fn forecast(self, policy: Option<&Policy>) -> Forecast {
        self.forecast_without(policy, false)
    }

    /// What can be said of every request for the skill, whatever its input and its time. If the
    /// plan has a target, this is of the requests for that one.
    pub fn forecast_for_any_input(self, policy: Option<&Policy>) -> Forecast {
        self.forecast_without(policy, true)
    }

    fn forecast_without(self, policy: Option<&Policy>, input: bool) -> Forecast {
        let Some(policy) = policy else { return Forecast::Permits };
        let offered = self.skill.facts_schema["properties"].as_object();
        let names = offered.into_iter().flat_map(|facts| facts.keys());
        let facts: Vec<_> =
            names.filter(|name| !self.plan.facts.contains_key(*name)).map(String::as_str).collect();
        let target_argument = self.skill.target_argument.filter(|_| self.target_names.is_none());
        let target = input && self.skill.has_target && self.plan.target.is_none();
        let unread = Unread { facts: &facts, target_argument, input, target, time: input };
        self.with_target_named(policy, |policy, asked| policy.forecast(asked, unread))
    }

    /// Replaces the target's id by its name, in both the request and the policy, before asking. A
    /// rule then means the same whichever of the two it or the requester uses.
    fn with_target_named<T>(self, policy: &Policy, ask: impl FnOnce(&Policy, Asked) -> T) -> T {
        let Self { skill, requester, plan, now, .. } = self;
        let asked = Asked { skill, requester, plan, now };
        let Some((names, argument)) = self.target_names.zip(self.skill.target_argument) else {
            return ask(policy, asked);
        };
        let mut plan = Plan { target: Some(names.name.clone()), ..self.plan.clone() };
        plan.input[argument] = names.name.as_str().into();
        ask(
            policy.with_name_for_id(names).as_ref().unwrap_or(policy),
            Asked { plan: &plan, ..asked },
        )
    }
}
