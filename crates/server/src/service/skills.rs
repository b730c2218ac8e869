//! Which skills a caller may see and use.

use countersign_protocol::{Error, ErrorKind, SendMessageRequest, schemas};
use countersign_trust::Identity;

use super::{Context, Service};

/// The one answer for an unlisted skill and for one that does not exist.
pub fn no_such_skill(caller: &Identity) -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        format!(
            "{:?} may use no such skill; the extended card lists those that it may",
            caller.name()
        ),
    )
}

impl Service {
    fn may_use(&self, caller: &Identity, skill_id: &str) -> bool {
        self.agent.restrictions.get(skill_id).is_none_or(|it| caller.has_scope(&it.scope))
    }

    pub(super) fn check_skill(
        &self,
        caller: &Identity,
        request: &SendMessageRequest,
    ) -> Result<(), Error> {
        let (restrictions, card) = (&self.agent.restrictions, &self.cards.whole);
        if restrictions.is_empty() {
            return Ok(());
        }
        for id in [&request.message.metadata, &request.metadata]
            .into_iter()
            .filter_map(|it| it.get("skillId")?.as_str())
        {
            match restrictions.get(id) {
                Some(it) if it.listed => caller.require_scope(&it.scope)?,
                Some(it) if !caller.has_scope(&it.scope) => return Err(no_such_skill(caller)),
                None if card.skill(id).is_none() && restrictions.values().any(|it| !it.listed) => {
                    return Err(no_such_skill(caller));
                }
                _ => {}
            }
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
        let mut card = self.cards.whole.clone();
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
