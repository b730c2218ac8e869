//! The exact call that the gate will make, with the facts that it read itself.

use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Immutable, and named by its digest. This is a stored format, and a new member must be left out
/// of the JSON when it is unset, or the digests of waiting plans would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub task_id: String,
    /// Counts the task's plans, from 1.
    pub number: u32,
    pub requester: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    pub skill: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The change in one line.
    pub summary: String,
    pub warnings: Vec<String>,
    pub input: Value,
    pub facts: Map<String, Value>,
    /// The MCP server's name in the config.
    pub server: String,
    /// Names the settings of that server and of the skill, as they were when this was planned.
    pub setup: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Plan {
    pub fn digest(&self) -> String {
        digest::of(self)
    }

    pub fn input_digest(&self) -> String {
        digest::of(&self.input)
    }

    /// Equal for plans that make the same call, whoever asked and when.
    pub(crate) fn change(&self) -> String {
        digest::of(&(&self.server, &self.tool, &self.arguments))
    }
}
