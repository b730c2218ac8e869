//! The requester that watches a service and asks for a rollback. It holds no platform credential
//! that can change anything.
//!
//! Internal to Countersign: use the `countersign` binary.

mod health;

use countersign_client::{Client, ClientError, Trust};
use countersign_protocol::Message;
use serde_json::json;

pub use self::health::{HealthCheck, Measurement};

const ROLLBACK: &str = "deploy.rollback";

/// Connects to a gate only if its card is signed and offers the rollback.
pub async fn connect(gate: &str, token: &str) -> Result<Client, ClientError> {
    Client::builder(gate)
        .bearer(token)
        .trust(Trust::default().require_signed())
        .require_skill(ROLLBACK)
        .connect()
        .await
}

/// The request for one incident. Sending this same message again does not open a second task.
pub fn rollback_request(service: &str, measured: &Measurement) -> Message {
    let reason = format!("{} of {} health checks failed", measured.failures, measured.checks);
    json!({ "skill": ROLLBACK, "input": { "service": service }, "reason": reason, "evidence": measured }).into()
}
