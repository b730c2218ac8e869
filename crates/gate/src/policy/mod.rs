//! Cedar policy, with `@approval`.

mod check;
pub(crate) mod context;
mod load;

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use cedar_policy::{
    AuthorizationError, Authorizer, Decision, Entities, Entity, EntityId, EntityUid, PolicyId,
    PolicySet, Request, Response,
};
use countersign_engine::HandlerError;
use countersign_trust::Identity;

pub use self::check::Finding;
pub use self::load::{Names, PolicyError};
use crate::Plan;
use crate::approval::Seats;
use crate::ending::{Ending, Reason};
use crate::skill::Skill;

pub struct Policy {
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

pub(crate) fn version(policy: Option<&Policy>) -> &str {
    policy.map_or("default", |it| &it.version)
}

pub(crate) fn judge(
    policy: Option<&Policy>,
    skill: &Skill,
    requester: &Identity,
    plan: &Plan,
) -> Judgement {
    let by_default = if skill.read_only { Seats::default() } else { Seats::any_one() };
    policy.map_or(
        Judgement {
            seats: Ok(by_default),
            rules: Vec::new(),
            asking: vec!["default".into()],
            version: version(None).into(),
        },
        |it| it.decide(requester, plan, skill.has_secrets),
    )
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, HandlerError> {
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

impl Policy {
    /// Cedar's errors can quote a value, so where one may be secret only the rules are logged.
    fn decide(&self, requester: &Identity, plan: &Plan, has_secrets: bool) -> Judgement {
        let broken = |rules: Vec<String>, cause: String| {
            tracing::error!(?rules, cause = ?(!has_secrets).then_some(cause), skill = plan.skill, "the policy could not be evaluated");
            let text =
                "The policy could not be evaluated for this request; the gate's log has the cause";
            Judgement {
                seats: Err(Ending::new(Reason::PolicyError, text)),
                rules,
                asking: Vec::new(),
                version: self.version.clone(),
            }
        };
        let response = match self.evaluate(requester, plan) {
            Ok(response) => response,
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
        let denied =
            || Ending::new(Reason::PolicyDenied, "The policy does not permit this request");
        let seats = (response.decision() == Decision::Allow).then_some(needed).ok_or_else(denied);
        let asking =
            deciding.iter().filter(|it| it.seats.is_some()).map(|it| it.name.clone()).collect();
        Judgement {
            seats,
            rules: deciding.iter().map(|it| it.name.clone()).collect(),
            asking,
            version: self.version.clone(),
        }
    }

    fn evaluate(&self, requester: &Identity, plan: &Plan) -> Result<Response, HandlerError> {
        let principal = uid("Caller", requester.name())?;
        let groups =
            requester.groups().iter().map(|group| uid("Group", group)).collect::<Result<_, _>>()?;
        let entities =
            Entities::from_entities([Entity::new_no_attrs(principal.clone(), groups)], None)?;
        let resource = uid("Target", plan.target.as_ref().unwrap_or(&plan.skill))?;
        let request = Request::new(
            principal,
            uid("Action", &plan.skill)?,
            resource,
            context::of(plan)?,
            None,
        )?;
        Ok(Authorizer::new().is_authorized(&request, &self.rules, &entities))
    }
}
