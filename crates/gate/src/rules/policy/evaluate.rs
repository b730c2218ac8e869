//! Running a policy. Any error in a rule rejects the request.

use cedar_policy::{AuthorizationError, Authorizer, Decision, Effect};
use countersign_trust::Identity;

use super::condition::{Possible, Unread};
use super::context;
use super::parsed::{Policy, version};
use crate::model::{Ending, Plan, Reason};
use crate::rules::profile::SkillProfile;
use crate::rules::seats::Seats;

pub(crate) struct PolicyAnswer {
    /// The seats that the plan needs, which are none if it may run at once; or its rejection.
    pub seats: Result<Seats, Ending>,
    /// The names of the rules that decided, or that could not be evaluated.
    pub rules: Vec<String>,
    /// Those of them that ask for approval.
    pub asking: Vec<String>,
    pub version: String,
}

impl PolicyAnswer {
    pub fn rejection(policy: Option<&Policy>, why: Ending, rules: Vec<String>) -> Self {
        Self { seats: Err(why), rules, asking: Vec::new(), version: version(policy).into() }
    }
}

/// What a policy can say of a request before everything has been read.
pub(crate) enum Forecast {
    /// It rejects, whatever is read.
    Rejects(PolicyAnswer),
    /// It permits, whatever is read. The seats may still depend on that.
    Permits,
    /// It may do either.
    Depends,
}

/// What a requester is told of a denial. It names no rule and no fact.
pub(crate) fn denial() -> Ending {
    Ending::new(Reason::PolicyDenied, "The policy does not permit this request")
}

impl Policy {
    /// Each group needs the most seats that any matching `permit` asks of it.
    pub(super) fn answer(
        &self,
        requester: &Identity,
        plan: &Plan,
        skill: &SkillProfile,
    ) -> PolicyAnswer {
        // Cedar's errors can quote a value, so they are not logged where one may be secret.
        let error = |rules, cause| self.error(plan, rules, (!skill.has_secrets).then_some(cause));
        let response = match context::request(requester, skill, plan) {
            Ok((request, entities)) => {
                Authorizer::new().is_authorized(&request, &self.rules, &entities)
            }
            Err(cause) => return error(Vec::new(), cause.to_string()),
        };
        let diagnostics = response.diagnostics();
        // Cedar skips a rule that errors, even a `forbid`. The gate fails closed instead.
        if let Some(AuthorizationError::PolicyEvaluationError(cause)) = diagnostics.errors().next()
        {
            let rule = self.details[cause.policy_id()].name.clone();
            return error(vec![rule], cause.inner().to_string());
        }
        let mut deciding: Vec<_> = diagnostics.reason().map(|id| &self.details[id]).collect();
        deciding.sort_by_key(|rule| rule.offset);
        let mut needed = Seats::default();
        deciding.iter().flat_map(|rule| &rule.seats).for_each(|seats| needed.merge(seats));
        let asking = deciding.iter().filter(|rule| rule.seats.is_some());
        PolicyAnswer {
            seats: (response.decision() == Decision::Allow).then_some(needed).ok_or_else(denial),
            rules: deciding.iter().map(|rule| rule.name.clone()).collect(),
            asking: asking.map(|rule| rule.name.clone()).collect(),
            version: self.version.clone(),
        }
    }

    pub(super) fn forecast(
        &self,
        requester: &Identity,
        plan: &Plan,
        unread: Unread,
        skill: &SkillProfile,
    ) -> Forecast {
        let needs_reading = self.details.values().any(|rule| rule.condition.needs(unread));
        let request = needs_reading.then(|| context::request(requester, skill, plan));
        let Some(Ok((request, entities))) = request else {
            let answer = self.answer(requester, plan, skill);
            return if answer.seats.is_ok() {
                Forecast::Permits
            } else {
                Forecast::Rejects(answer)
            };
        };
        let rules = self.rules.policies().map(|rule| {
            let details = &self.details[rule.id()];
            (rule.effect(), details.condition.possible(&request, &entities, unread), details)
        });
        let mut rules: Vec<_> = rules.collect();
        rules.sort_by_key(|(.., details)| details.offset);
        let names_of = |is_wanted: fn(Effect, Possible) -> bool| -> Vec<String> {
            let wanted = rules.iter().filter(|(effect, possible, _)| is_wanted(*effect, *possible));
            wanted.map(|(.., details)| details.name.clone()).collect()
        };
        let must_err = names_of(|_, rule| rule == Possible::ERRS);
        if !must_err.is_empty() {
            return Forecast::Rejects(self.error(plan, must_err, None));
        }
        let must_forbid = names_of(|effect, rule| effect == Effect::Forbid && !rule.fails);
        let may_permit = names_of(|effect, rule| effect == Effect::Permit && rule.holds);
        if !must_forbid.is_empty() || may_permit.is_empty() {
            return Forecast::Rejects(PolicyAnswer::rejection(Some(self), denial(), must_forbid));
        }
        let may_forbid = names_of(|effect, rule| effect == Effect::Forbid && rule.holds);
        let must_permit =
            names_of(|effect, rule| effect == Effect::Permit && rule == Possible::HOLDS);
        if may_forbid.is_empty() && !must_permit.is_empty() {
            Forecast::Permits
        } else {
            Forecast::Depends
        }
    }

    /// Logs that these rules could not be evaluated, and rejects with POLICY_ERROR.
    fn error(&self, plan: &Plan, rules: Vec<String>, cause: Option<String>) -> PolicyAnswer {
        tracing::error!(?rules, ?cause, skill = plan.skill, "the policy could not be evaluated");
        let text =
            "The policy could not be evaluated for this request; the gate's log has the cause";
        PolicyAnswer::rejection(Some(self), Ending::new(Reason::PolicyError, text), rules)
    }
}
