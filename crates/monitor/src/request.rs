//! What the monitor asks of the gate.

use countersign_protocol::{Message, new_id};
use serde_json::{Value, json};

pub const ROLLBACK: &str = "deploy.rollback";

/// The request for one incident. Sending the same message again does not open a second task. It has
/// a context id of its own, so its task can also be looked up without sending it.
pub(crate) fn request(skill: &str, input: &Value, reason: &str, evidence: Value) -> Message {
    let mut message = Message::from(
        json!({ "skill": skill, "input": input, "reason": reason, "evidence": evidence }),
    );
    message.context_id = new_id();
    message
}

pub fn rollback_request(service: &str, reason: &str, evidence: Value) -> Message {
    request(ROLLBACK, &json!({ "service": service }), reason, evidence)
}
