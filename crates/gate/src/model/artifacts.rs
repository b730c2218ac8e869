//! The ids and media types of what the gate takes and publishes.

use countersign_protocol::{Artifact, Part};

/// The ids of a task's three artifacts.
pub const PLAN: &str = "plan";
pub const RESULT: &str = "result";
pub const RECEIPT: &str = "receipt";

/// The media type of a request: skill, input and claims.
pub const REQUEST_TYPE: &str = "application/vnd.countersign.request.v1+json";
pub const PLAN_TYPE: &str = "application/vnd.countersign.plan.v1+json";
/// The type of a result that does not fit its skill's own schema.
pub const RAW_RESULT_TYPE: &str = "application/vnd.countersign.tool-result.v1+json";
/// The type of a part that holds an exposed tool's own answer, as `{"result": …}` or `{"error":
/// …}`. Beside a typed result, it leaves out the structured data, which that holds.
pub const ANSWER_TYPE: &str = "application/vnd.countersign.tool-answer.v1+json";
/// The type of the marker that replaces a result which was withheld, or which a shadow run never
/// got.
pub const NO_RESULT_TYPE: &str = "application/vnd.countersign.no-result.v1+json";
pub const RECEIPT_TYPE: &str = "application/vnd.countersign.receipt.v1+json";
/// The output of a program or an API, if it is not JSON.
pub const TEXT_TYPE: &str = "text/plain";

/// What an artifact becomes when it is erased.
pub fn erased(artifact_id: &str) -> Artifact {
    Artifact::new(artifact_id, [Part::text("[erased]")])
}
