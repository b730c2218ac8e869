//! Cedar policy, with `@approval`.

mod context;
mod load;

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use cedar_policy::{
    Authorizer, Decision, Entities, Entity, EntityId, EntityUid, PolicyId, PolicySet, Request,
};
use countersign_engine::HandlerError;
use countersign_trust::Identity;

pub use self::load::{Names, PolicyError};
use crate::Plan;
use crate::approval::Seats;
use crate::ending::{Ending, Reason};

pub struct Policy {
    rules: PolicySet,
    seats: HashMap<PolicyId, Seats>,
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, HandlerError> {
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

impl Policy {
    /// The seats that a plan needs: none if it may run at once.
    pub(crate) fn decide(&self, requester: &Identity, plan: &Plan) -> Result<Seats, Ending> {
        match self.evaluate(requester, plan) {
            Ok(Some(seats)) => Ok(seats),
            Ok(None) => {
                Err(Ending::new(Reason::PolicyDenied, "The policy does not permit this request"))
            }
            Err(error) => {
                tracing::error!(error = ?error.to_string(), skill = plan.skill, "the policy could not be evaluated");
                Err(Ending::new(
                    Reason::PolicyError,
                    "The policy could not be evaluated for this request; the gate's log has the cause",
                ))
            }
        }
    }

    fn evaluate(&self, requester: &Identity, plan: &Plan) -> Result<Option<Seats>, HandlerError> {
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
        let response = Authorizer::new().is_authorized(&request, &self.rules, &entities);
        // Cedar skips a rule that errors, even a `forbid`. We fail closed instead.
        if let Some(error) = response.diagnostics().errors().next() {
            return Err(error.to_string().into());
        }
        let mut needed = Seats::default();
        response
            .diagnostics()
            .reason()
            .filter_map(|id| self.seats.get(id))
            .for_each(|seats| needed.merge(seats));
        Ok((response.decision() == Decision::Allow).then_some(needed))
    }

    /// The groups that some `@approval` names.
    pub fn seat_groups(&self) -> impl Iterator<Item = &str> {
        self.seats.values().flat_map(Seats::groups)
    }
}
