//! Cedar policy, with `@approval`.

mod check;
pub(crate) mod context;
mod load;
mod outlook;

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use cedar_policy::{
    AuthorizationError, Authorizer, Decision, Effect, Entities, Entity, EntityId, EntityUid,
    PolicyId, PolicySet, Request,
};
use countersign_engine::HandlerError;
use countersign_trust::Identity;

pub use self::check::Finding;
pub use self::load::{Names, PolicyError};
pub(crate) use self::outlook::Unread;
use self::outlook::{Condition, Possible};
use crate::Plan;
use crate::action::Spellings;
use crate::approval::Seats;
use crate::ending::{Ending, Reason};
use crate::skill::Skill;

pub struct Policy {
    source: String,
    rules: PolicySet,
    notes: HashMap<PolicyId, Notes>,
    /// Names in it that the config does not bear out.
    pub doubts: Vec<Finding>,
    /// The digest of its text.
    version: String,
}

/// What we know of a rule beside what Cedar does.
struct Notes {
    /// Its `@id`, or else its line.
    name: String,
    offset: usize,
    seats: Option<Seats>,
    condition: Condition,
}

pub(crate) struct Judgement {
    /// The seats that the plan needs: none if it may run at once.
    pub seats: Result<Seats, Ending>,
    /// The rules that decided, or that could not be evaluated.
    pub rules: Vec<String>,
    /// Those of them that ask for approval.
    pub asking: Vec<String>,
    pub version: String,
}

impl Judgement {
    /// For a request on which the policy could not be asked.
    pub fn none(policy: Option<&Policy>, why: Ending) -> Self {
        Self {
            seats: Err(why),
            rules: Vec::new(),
            asking: Vec::new(),
            version: version(policy).into(),
        }
    }
}

pub(crate) fn version(policy: Option<&Policy>) -> &str {
    policy.map_or("default", |it| &it.version)
}

/// What a policy can say of a request while something is unread.
pub(crate) enum Outlook {
    /// Whatever is read.
    Rejects(Judgement),
    /// Whatever is read, though the seats may depend on it.
    Permits,
    Depends,
}

/// What a policy is asked.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub skill: &'a Skill,
    pub requester: &'a Identity,
    pub plan: &'a Plan,
    pub spellings: Option<&'a Spellings>,
}

impl Question<'_> {
    pub fn judge(self, policy: Option<&Policy>) -> Judgement {
        let Some(policy) = policy else {
            let seats = if self.skill.read_only { Seats::default() } else { Seats::any_one() };
            let (asking, version) = (vec!["default".into()], version(None).into());
            return Judgement { seats: Ok(seats), rules: Vec::new(), asking, version };
        };
        self.by_name(policy, |policy, plan| {
            policy.decide(self.requester, plan, self.skill.has_secrets)
        })
    }

    /// The facts that the plan lacks count as unread.
    pub fn foresee(self, policy: Option<&Policy>) -> Outlook {
        let Some(policy) = policy else { return Outlook::Permits };
        let offered = self.skill.action.offer().facts_schema["properties"].as_object();
        let names = offered.into_iter().flat_map(|facts| facts.keys());
        let facts: Vec<_> =
            names.filter(|name| !self.plan.facts.contains_key(*name)).map(String::as_str).collect();
        let spelling_of = self.skill.action.spelled_in().filter(|_| self.spellings.is_none());
        let unread = Unread { facts: &facts, spelling_of };
        self.by_name(policy, |policy, plan| {
            policy.foresee(self.requester, plan, unread, self.skill.has_secrets)
        })
    }

    /// Puts the target's name for its id, in the request and in the policy alike. So a rule means
    /// the same whichever spelling it or the requester uses.
    fn by_name<T>(self, policy: &Policy, ask: impl FnOnce(&Policy, &Plan) -> T) -> T {
        let Some((spellings, member)) = self.spellings.zip(self.skill.action.spelled_in()) else {
            return ask(policy, self.plan);
        };
        let mut plan = Plan { target: Some(spellings.name.clone()), ..self.plan.clone() };
        plan.input[member] = spellings.name.as_str().into();
        ask(policy.respelled(spellings).as_ref().unwrap_or(policy), &plan)
    }
}

pub(crate) fn denial() -> Ending {
    Ending::new(Reason::PolicyDenied, "The policy does not permit this request")
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, HandlerError> {
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

impl Policy {
    /// Cedar's errors can quote a value, so where one may be secret only the rules are logged.
    fn broken(&self, plan: &Plan, rules: Vec<String>, cause: Option<String>) -> Judgement {
        tracing::error!(?rules, ?cause, skill = plan.skill, "the policy could not be evaluated");
        let text =
            "The policy could not be evaluated for this request; the gate's log has the cause";
        self.rejection(Ending::new(Reason::PolicyError, text), rules)
    }

    fn rejection(&self, ending: Ending, rules: Vec<String>) -> Judgement {
        Judgement { seats: Err(ending), rules, asking: Vec::new(), version: self.version.clone() }
    }

    fn foresee(
        &self,
        requester: &Identity,
        plan: &Plan,
        unread: Unread,
        has_secrets: bool,
    ) -> Outlook {
        let needs_reading = self.notes.values().any(|rule| rule.condition.needs(unread));
        let Some(Ok((request, entities))) = needs_reading.then(|| request(requester, plan)) else {
            let judgement = self.decide(requester, plan, has_secrets);
            return if judgement.seats.is_ok() {
                Outlook::Permits
            } else {
                Outlook::Rejects(judgement)
            };
        };
        let rules = self.rules.policies().map(|rule| {
            let notes = &self.notes[rule.id()];
            (rule.effect(), notes.condition.possible(&request, &entities, unread), notes)
        });
        let mut rules: Vec<_> = rules.collect();
        rules.sort_by_key(|(.., notes)| notes.offset);
        let named = |is_wanted: fn(Effect, Possible) -> bool| -> Vec<String> {
            let wanted = rules.iter().filter(|(effect, possible, _)| is_wanted(*effect, *possible));
            wanted.map(|(.., notes)| notes.name.clone()).collect()
        };
        let erring = named(|_, rule| rule == Possible::ERRS);
        if !erring.is_empty() {
            return Outlook::Rejects(self.broken(plan, erring, None));
        }
        let forbidding = named(|effect, rule| effect == Effect::Forbid && !rule.fails);
        let permitting = named(|effect, rule| effect == Effect::Permit && rule.holds);
        if !forbidding.is_empty() || permitting.is_empty() {
            return Outlook::Rejects(self.rejection(denial(), forbidding));
        }
        let doubts = named(|effect, rule| effect == Effect::Forbid && rule.holds);
        let sure = named(|effect, rule| effect == Effect::Permit && rule == Possible::HOLDS);
        if doubts.is_empty() && !sure.is_empty() { Outlook::Permits } else { Outlook::Depends }
    }

    fn decide(&self, requester: &Identity, plan: &Plan, has_secrets: bool) -> Judgement {
        let broken = |rules, cause| self.broken(plan, rules, (!has_secrets).then_some(cause));
        let response = match request(requester, plan) {
            Ok((request, entities)) => {
                Authorizer::new().is_authorized(&request, &self.rules, &entities)
            }
            Err(error) => return broken(Vec::new(), error.to_string()),
        };
        // Cedar skips a rule that errors, even a `forbid`. We fail closed instead.
        if let Some(AuthorizationError::PolicyEvaluationError(error)) =
            response.diagnostics().errors().next()
        {
            return broken(
                vec![self.notes[error.policy_id()].name.clone()],
                error.inner().to_string(),
            );
        }
        let mut deciding: Vec<_> =
            response.diagnostics().reason().map(|id| &self.notes[id]).collect();
        deciding.sort_by_key(|it| it.offset);
        let mut needed = Seats::default();
        deciding.iter().flat_map(|it| &it.seats).for_each(|seats| needed.merge(seats));
        let seats = (response.decision() == Decision::Allow).then_some(needed).ok_or_else(denial);
        let asking =
            deciding.iter().filter(|it| it.seats.is_some()).map(|it| it.name.clone()).collect();
        Judgement {
            seats,
            rules: deciding.iter().map(|it| it.name.clone()).collect(),
            asking,
            version: self.version.clone(),
        }
    }
}

fn request(requester: &Identity, plan: &Plan) -> Result<(Request, Entities), HandlerError> {
    let principal = uid("Caller", requester.name())?;
    let groups =
        requester.groups().iter().map(|group| uid("Group", group)).collect::<Result<_, _>>()?;
    let entities =
        Entities::from_entities([Entity::new_no_attrs(principal.clone(), groups)], None)?;
    let (action, resource) =
        (uid("Action", &plan.skill)?, uid("Target", plan.target.as_ref().unwrap_or(&plan.skill))?);
    Ok((Request::new(principal, action, resource, context::of(plan)?, None)?, entities))
}
