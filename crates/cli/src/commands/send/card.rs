//! What `send` reads from an agent's card.

use countersign_client::ClientError;
use countersign_gate::REQUEST_TYPE;
use countersign_gate::settings::suggest;
use countersign_protocol::{AgentCard, DEDUPLICATION_URI, Message, Terms, declares};

use crate::failure::{Failure, Result};

pub fn takes_terms(card: &AgentCard) -> bool {
    declares(card, Terms::URI)
}

/// Whether it is safe to send a message again. Most agents would run it a second time.
pub fn deduplicates(card: &AgentCard) -> bool {
    declares(card, DEDUPLICATION_URI)
}

pub fn is_gate(card: &AgentCard) -> bool {
    let mut modes = card.skills.iter().flat_map(|skill| &skill.input_modes);
    modes.any(|mode| mode == REQUEST_TYPE)
}

/// Fails if the message names a skill that the card does not offer. The `skill` member of its JSON
/// counts only at a gate, since to other agents it may mean anything.
pub fn check_skill(card: &AgentCard, message: &Message) -> Result {
    let in_request = message
        .json()
        .ok()
        .filter(|_| is_gate(card))
        .and_then(|request| request.get("skill").cloned());
    let mut named =
        in_request.iter().chain(message.metadata.get("skillId")).filter_map(|id| id.as_str());
    match named.find(|id| card.skill(id).is_none()) {
        None => Ok(()),
        Some(id) => {
            let refusal = ClientError::UnusableCard(format!(
                "it does not offer the skill {id:?}, so nothing was sent"
            ));
            Err(Failure::from(refusal).hint(suggest(id, card.skills.iter().map(|skill| &skill.id))))
        }
    }
}
