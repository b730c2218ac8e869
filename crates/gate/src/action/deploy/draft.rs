//! What a release, a rollback, a restart and a scale each give to `change`.

use serde_json::{Value, json};

use super::planned::Facts;
use super::platform::{PlatformCall, ServiceState};
use crate::model::{Ending, Plan};

/// Drafts one kind of change. Its last parameter has the identities that the gate has rolled back
/// from.
pub(super) type Drafter =
    Box<dyn Fn(&Plan, &ServiceState, &[String]) -> Result<ChangeDraft, Ending> + Send + Sync>;

/// The parts of a plan that differ from one kind of change to another.
pub(super) struct ChangeDraft {
    pub summary: String,
    /// Shown before the warnings in `call`.
    pub warnings: Vec<String>,
    /// The snapshot is left unset here, and is taken from `call`.
    pub facts: Facts,
    pub call: PlatformCall,
}

pub(super) fn result_schema() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "properties": {
            "jobId": text,
            "service": text,
            "fromRevision": text,
            "revision": text,
            "completedAt": { "type": "string", "format": "date-time" },
        },
        "required": ["jobId", "service", "fromRevision", "revision", "completedAt"],
    })
}
