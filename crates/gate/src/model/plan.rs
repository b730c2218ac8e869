//! The exact call that the gate will make, with the facts that it read itself.

use countersign_backend::declared::Invocation;
use countersign_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A plan never changes, and a vote names it by the digest of its published form.
///
/// This is a stored format. A new member must be left out of the JSON when it is unset, or the
/// digests of waiting plans would change.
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
    /// The backend's name in the config.
    pub server: String,
    /// A keyed digest of the backend's and the skill's settings. If they change, the plan is stale.
    pub setup: String,
    pub tool: String,
    /// The digest of the tool's input and output schemas, as they were when this was planned.
    pub tool_schema: String,
    pub arguments: Map<String, Value>,
    /// The command line or the request that those arguments make. Unset for an MCP server's tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Invocation>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// Whether this is a dry run, in which the gate does everything but the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// A keyed digest of the exact plan, set if anything is masked. It makes a vote cover the real
    /// values without showing them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commitment: Option<String>,
}

impl Plan {
    /// Whether it is too late to approve the plan, or to begin its call.
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.expires_at
    }

    /// The plan without its input, facts, arguments, call and warnings, which can be large.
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
            call: None,
            commitment: self.commitment.clone(),
            ..*self
        }
    }
}

/// Both names of a target, on a platform where it has an id as well as a name. A requester or a
/// policy may use either. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetNames {
    /// This outlasts a change of name.
    pub id: String,
    pub name: String,
}
