//! What a release, a rollback, a restart and a scale each give to `change`.

use serde_json::{Value, json};

use super::planned::Facts;
use super::platform::PlatformCall;

/// What one kind of change plans.
pub(super) struct ChangeDraft {
    pub summary: String,
    /// These go before the call's own.
    pub warnings: Vec<String>,
    /// Less the state, which is the call's.
    pub facts: Facts,
    pub call: PlatformCall,
}

pub(super) fn result_schema() -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "properties": { "jobId": text, "service": text, "fromRevision": text, "revision": text, "completedAt": { "type": "string", "format": "date-time" } },
        "required": ["jobId", "service", "fromRevision", "revision", "completedAt"],
    })
}
