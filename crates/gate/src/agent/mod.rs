//! The gate as an A2A agent: its card, who is let in, and its handler.

mod card;
mod offers;

use std::sync::Arc;

use countersign_engine::gate_api::{Agent, with_commit_hook};
use countersign_protocol::{Error, SendMessageRequest};
use countersign_server::{RequestedSkill, check_requested_skill};
use countersign_trust::Caller;

pub use self::offers::OfferedSkill;
use crate::gate::Gate;
use crate::request::handle_turn;
use crate::request::read::Parsed;
use crate::skill::Skill;
pub use crate::skill::{CANCEL_TOOL, STATUS_TOOL};

impl Gate {
    pub fn agent(self: &Arc<Self>) -> Agent {
        let (for_turns, for_admission) = (self.clone(), self.clone());
        let agent = Agent::new(&self.name, &self.description, move |turn| {
            let gate = for_turns.clone();
            async move { handle_turn(&gate, &turn).await }
        });
        let mut agent = card::describe(agent, &self.skills)
            .authorize(move |caller, request| for_admission.admit(caller, request));
        // A malformed message could hold a secret anywhere, so every message is stored encrypted.
        if self.skills.values().any(|skill| skill.profile.has_secrets) {
            agent = agent.seal_messages();
        }
        with_commit_hook(agent, self.clone())
    }

    /// Refuses a caller without the skill's scope, before any task is made. A message that names no
    /// skill is let in, so that its task can ask for a correction.
    fn admit(&self, caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
        let parsed = Parsed::new(self, &request.message, &request.metadata);
        let scope = parsed.skill.map(Skill::scope).unwrap_or_default();
        let named = match parsed.skill {
            Some(skill) => RequestedSkill::Restricted { scope: &scope, listed: skill.listed },
            None if !parsed.names_a_skill => return Ok(()),
            None => RequestedSkill::Unknown {
                has_unlisted: self.skills.values().any(|skill| !skill.listed),
            },
        };
        check_requested_skill(caller, named)
    }
}
