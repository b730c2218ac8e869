//! The part of a request that can be large: its plan and its claims.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Plan;

/// What the requester says in support of a request. Approvers see it, marked as unchecked. It is no
/// part of the plan, and no policy can read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Value>,
}

pub(crate) struct Payload {
    /// The plan as its requester sees it, with secret and private values masked.
    pub plan: Plan,
    /// The exact plan, encrypted. Unset if nothing is masked.
    pub sealed: Option<String>,
    pub claims: Claims,
}

/// A [`Payload`] in the store. This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredPayload {
    /// The digest of the plan.
    pub digest: String,
    /// Unset once the plan is in the task's log as an artifact, so that it is stored only once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<String>,
    pub claims: Claims,
}
