//! The exact call that the gate will make, with the facts that it read itself.

use countersign_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Immutable, and named by the digest of its published form. This is a stored format, and a new member must be left out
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
    /// The digest of the tool's input and output schemas, as they were when this was planned.
    pub tool_schema: String,
    pub arguments: Map<String, Value>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// Whether the gate will leave the call unmade.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// Where anything is masked, this binds the plan to the real values, and gives none away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commitment: Option<String>,
}

impl Plan {
    /// The plan less all that can be large.
    pub(crate) fn outline(&self) -> Self {
        Self {
            task_id: self.task_id.clone(),
            requester: self.requester.clone(),
            tenant: self.tenant.clone(),
            skill: self.skill.clone(),
            target: self.target.clone(),
            summary: self.summary.clone(),
            warnings: Vec::new(),
            input: Value::Null,
            facts: Map::new(),
            server: self.server.clone(),
            setup: self.setup.clone(),
            tool: self.tool.clone(),
            tool_schema: self.tool_schema.clone(),
            arguments: Map::new(),
            commitment: self.commitment.clone(),
            ..*self
        }
    }
}
