//! The gate as an A2A agent: its card, who is let in, and its handler. `fronting` serves other
//! agents beside it.

mod card;
mod fronting;
mod offers;

use std::sync::Arc;

use countersign_engine::gate_api::{Agent, with_commit_hook};
use countersign_protocol::{Error, ErrorKind, SendMessageRequest};
use countersign_server::{RequestedSkill, check_requested_skill};
use countersign_trust::Caller;

pub use self::fronting::Front;
pub use self::offers::OfferedSkill;
use crate::gate::Gate;
use crate::request::handle_turn;
use crate::request::read::{Parsed, usable_skills};
use crate::rules::scope_of;
pub use crate::skill::{CANCEL_TOOL, STATUS_TOOL};

impl Gate {
    pub fn agent(self: &Arc<Self>) -> Agent {
        let (agent, for_admission) =
            (self.agent_named(&self.name, &self.description), self.clone());
        let mut agent = card::describe(agent, &self.skills, self.exposed.values())
            .authorize(move |caller, request| for_admission.admit(caller, request));
        // A malformed message could hold a secret anywhere, so every message is stored encrypted.
        if self.skills.values().any(|skill| skill.profile.has_secrets) {
            agent = agent.seal_messages();
        }
        with_commit_hook(agent, self.clone())
    }

    fn agent_named(self: &Arc<Self>, name: &str, description: &str) -> Agent {
        let gate = self.clone();
        Agent::new(name, description, move |turn| {
            let gate = gate.clone();
            async move { handle_turn(&gate, &turn).await }
        })
    }

    /// Refuses a caller without the skill's scope, before any task is made. A message that names no
    /// known skill is let in, so that its task can ask for a correction.
    fn admit(&self, caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
        let parsed = Parsed::new(self, &request.message, &request.metadata);
        let exposed = parsed.named.as_ref().and_then(|id| Some((id, self.exposed_for(id)?)));
        match (&parsed.skill, exposed) {
            (Some(skill), _) if skill.profile.is_open_to(caller) => Ok(()),
            (Some(skill), _) if skill.is_configured => {
                let (scope, listed) = (&skill.scope(), skill.listed);
                check_requested_skill(caller, RequestedSkill::Restricted { scope, listed })
            }
            // The answer is the same whether the backend has that tool or not.
            (_, Some((_, exposed))) if caller.has_scope(&scope_of(&exposed.wildcard())) => Ok(()),
            (_, Some((id, _))) => caller.require_scope(&scope_of(id)),
            _ => {
                if parsed.named.is_some() {
                    let has_unlisted = self.skills.values().any(|skill| !skill.listed);
                    check_requested_skill(caller, RequestedSkill::Unknown { has_unlisted })?;
                }
                // The card's entries for exposed backends let anyone past the server's own check.
                if usable_skills(self, caller).is_empty() {
                    let problem = format!("{:?} has the scope of no skill", caller.name());
                    return Err(Error::new(ErrorKind::PermissionDenied, problem));
                }
                Ok(())
            }
        }
    }
}
