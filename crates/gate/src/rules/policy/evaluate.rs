//! Running a policy. Any error in a rule rejects the request.

use std::collections::BTreeSet;

use cedar_policy::{AuthorizationError, Authorizer, Decision, Effect, Entities, Request};
use countersign_protocol::Timestamp;
use countersign_trust::Identity;
use serde::{Deserialize, Serialize};

use super::condition::{Possible, Unread};
use super::context;
use super::parsed::{Policy, RuleDetails, version};
use crate::model::{Ending, GrantLimit, Plan, Reason};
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
    /// Set if every rule that asks for approval has `@grant`.
    pub grant: Option<GrantAllowed>,
    /// For a denial: the groups that a `permit` would have asked, at this time or another.
    pub overruled: Vec<String>,
}

/// What the rules that ask for a plan's approval allow of a grant. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GrantAllowed {
    /// The least that any of them allows.
    pub limit: GrantLimit,
    /// Their digests.
    pub rules: Vec<String>,
}

impl GrantAllowed {
    fn by(asking: &[&RuleDetails]) -> Option<Self> {
        let limits: Vec<_> = asking.iter().map(|rule| rule.grant).collect::<Option<_>>()?;
        let limit = GrantLimit {
            longest: limits.iter().map(|limit| limit.longest).min()?,
            any_input: limits.iter().all(|limit| limit.any_input),
        };
        Some(Self { limit, rules: asking.iter().map(|rule| rule.digest.clone()).collect() })
    }
}

/// A request, with its target under the name that the rules use.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub skill: &'a SkillProfile,
    pub requester: &'a Identity,
    pub plan: &'a Plan,
    pub now: Timestamp,
}

impl PolicyAnswer {
    pub fn rejection(policy: Option<&Policy>, why: Ending, rules: Vec<String>) -> Self {
        let (asking, overruled, version) = (Vec::new(), Vec::new(), version(policy).into());
        Self { seats: Err(why), rules, asking, version, grant: None, overruled }
    }
}

/// What a policy can say of a request before everything has been read.
pub(crate) enum Forecast {
    /// It rejects, whatever is read.
    Rejects(Box<PolicyAnswer>),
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
    fn request(&self, asked: Asked) -> Result<(Request, Entities), context::Error> {
        let Asked { skill, requester, plan, now } = asked;
        context::request(
            requester,
            skill,
            plan,
            context::of(requester, plan, skill, &self.named, now)?,
        )
    }

    /// Each group needs the most seats that any matching `permit` asks of it.
    pub(super) fn answer(&self, asked: Asked) -> PolicyAnswer {
        let Asked { skill, plan, .. } = asked;
        // Cedar's errors can quote a value, so they are not logged where one may be secret.
        let error = |rules, cause| self.error(plan, rules, (!skill.has_secrets).then_some(cause));
        let (request, entities) = match self.request(asked) {
            Ok(built) => built,
            Err(cause) => return error(Vec::new(), cause.to_string()),
        };
        let response = Authorizer::new().is_authorized(&request, &self.rules, &entities);
        let diagnostics = response.diagnostics();
        // Cedar skips a rule that errors, even a `forbid`. The gate fails closed instead.
        if let Some(AuthorizationError::PolicyEvaluationError(cause)) = diagnostics.errors().next()
        {
            let rule = self.details[cause.policy_id()].name.clone();
            return error(vec![rule], cause.inner().to_string());
        }
        let mut deciding: Vec<_> = diagnostics.reason().map(|id| &self.details[id]).collect();
        deciding.sort_by_key(|rule| rule.offset);
        let names = |rules: &[&RuleDetails]| rules.iter().map(|rule| rule.name.clone()).collect();
        if response.decision() == Decision::Deny {
            return self.deny(names(&deciding), &request, &entities, Unread::default());
        }
        let asking: Vec<_> = deciding.iter().copied().filter(|rule| rule.seats.is_some()).collect();
        let mut needed = Seats::default();
        asking.iter().flat_map(|rule| &rule.seats).for_each(|seats| needed.merge(seats));
        PolicyAnswer {
            seats: Ok(needed),
            rules: names(&deciding),
            asking: names(&asking),
            version: self.version.clone(),
            grant: GrantAllowed::by(&asking),
            overruled: Vec::new(),
        }
    }

    /// A denial by these rules, or by none.
    fn deny(
        &self,
        rules: Vec<String>,
        request: &Request,
        entities: &Entities,
        unread: Unread,
    ) -> PolicyAnswer {
        let at_any_time = Unread { time: true, ..unread };
        let asked = self.details.values().filter_map(|rule| {
            let seats = rule.seats.as_ref()?;
            rule.condition.possible(request, entities, at_any_time).holds.then(|| seats.groups())
        });
        let overruled = BTreeSet::from_iter(asked.flatten()).into_iter().map(Into::into).collect();
        PolicyAnswer { overruled, ..PolicyAnswer::rejection(Some(self), denial(), rules) }
    }

    pub(super) fn depends_on_time(&self, asked: Asked) -> bool {
        let Ok((request, entities)) = self.request(asked) else { return false };
        self.details.values().any(|rule| {
            let possible = |time| {
                rule.condition.possible(&request, &entities, Unread { time, ..Unread::default() })
            };
            possible(true) != possible(false)
        })
    }

    pub(super) fn forecast(&self, asked: Asked, unread: Unread) -> Forecast {
        let needs_reading = self.details.values().any(|rule| rule.condition.needs(unread));
        let Some(Ok((request, entities))) = needs_reading.then(|| self.request(asked)) else {
            let answer = self.answer(asked);
            return if answer.seats.is_ok() {
                Forecast::Permits
            } else {
                Forecast::Rejects(answer.into())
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
            return Forecast::Rejects(self.error(asked.plan, must_err, None).into());
        }
        let must_forbid = names_of(|effect, rule| effect == Effect::Forbid && !rule.fails);
        let may_permit = names_of(|effect, rule| effect == Effect::Permit && rule.holds);
        if !must_forbid.is_empty() || may_permit.is_empty() {
            return Forecast::Rejects(self.deny(must_forbid, &request, &entities, unread).into());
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
        tracing::error!(?rules, cause, skill = plan.skill, "the policy could not be evaluated");
        let text =
            "The policy could not be evaluated for this request; the gate's log has the cause";
        PolicyAnswer::rejection(Some(self), Ending::new(Reason::PolicyError, text), rules)
    }
}
