//! Which skills a caller may see and use.

use countersign_protocol::{Error, ErrorKind, SendMessageRequest, schemas};
use countersign_trust::Identity;

use super::context::Context;
use super::state::Service;

/// The error both for an unlisted skill and for one that does not exist, so that a caller cannot
/// tell them apart.
fn no_such_skill(caller: &Identity) -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        format!(
            "{:?} may use no such skill; the extended card lists those that it may",
            caller.name()
        ),
    )
}

/// What is known of a skill that a request names.
pub enum RequestedSkill<'a> {
    /// The skill exists, and needs a scope.
    Restricted {
        /// The scope that a caller needs.
        scope: &'a str,
        /// Whether the public card lists the skill.
        listed: bool,
    },
    /// The agent has no such skill.
    Unknown {
        /// Whether the agent has any skill that the public card does not list.
        has_unlisted: bool,
    },
}

/// Checks that the caller may use the skill that its request names.
///
/// A refusal reveals that a skill exists only if the public card lists it. So an agent with
/// unlisted skills refuses an unknown skill too, in the same words.
pub fn check_requested_skill(caller: &Identity, skill: RequestedSkill) -> Result<(), Error> {
    match skill {
        RequestedSkill::Restricted { scope, listed: true } => caller.require_scope(scope),
        RequestedSkill::Restricted { scope, .. } if caller.has_scope(scope) => Ok(()),
        RequestedSkill::Unknown { has_unlisted: false } => Ok(()),
        _ => Err(no_such_skill(caller)),
    }
}

impl Service {
    fn may_use(&self, caller: &Identity, skill_id: &str) -> bool {
        self.agent
            .restrictions
            .get(skill_id)
            .is_none_or(|restriction| caller.has_scope(&restriction.scope))
    }

    pub(super) fn check_skill(
        &self,
        caller: &Identity,
        request: &SendMessageRequest,
    ) -> Result<(), Error> {
        let restrictions = &self.agent.restrictions;
        let card = &self.cards.full;
        if restrictions.is_empty() {
            return Ok(());
        }
        for id in [&request.message.metadata, &request.metadata]
            .into_iter()
            .filter_map(|metadata| metadata.get("skillId")?.as_str())
        {
            let named = match restrictions.get(id) {
                Some(restriction) => RequestedSkill::Restricted {
                    scope: &restriction.scope,
                    listed: restriction.listed,
                },
                None if card.skill(id).is_some() => continue,
                None => RequestedSkill::Unknown {
                    has_unlisted: restrictions.values().any(|restriction| !restriction.listed),
                },
            };
            check_requested_skill(caller, named)?;
        }
        if card.skills.iter().any(|skill| self.may_use(caller, &skill.id)) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::PermissionDenied,
            format!("{:?} has the scope of no skill", caller.name()),
        ))
    }

    pub(super) fn extended_card(&self, context: &Context) -> Result<serde_json::Value, Error> {
        let mut card = self.cards.full.clone();
        if card.capabilities.extended_agent_card.is_none() {
            return Err(Error::new(
                ErrorKind::UnsupportedOperation,
                "this agent has no extended card",
            ));
        }
        schemas::retain_skills(&mut card, |id| self.may_use(&context.caller, id));
        if let Some(extend) = &self.agent.extend_card {
            extend(&context.caller, &mut card);
        }
        self.cards.sign(&card, context.version)
    }
}
