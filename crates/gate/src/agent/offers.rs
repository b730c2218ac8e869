//! What the MCP endpoint needs to offer the skills as tools.

use countersign_protocol::{Message, Metadata};
use countersign_trust::Identity;
use serde_json::Value;

use crate::gate::Gate;
use crate::request::read::Parsed;
use crate::skill::tool_name;

pub struct OfferedSkill<'a> {
    pub id: &'a str,
    pub tool_name: String,
    pub scope: String,
    pub description: &'a str,
    pub input_schema: &'a Value,
    pub listed: bool,
    pub read_only: bool,
    pub idempotent: bool,
}

impl Gate {
    pub fn offers(&self) -> impl Iterator<Item = OfferedSkill<'_>> {
        self.skills.values().map(|skill| OfferedSkill {
            id: skill.id(),
            tool_name: tool_name(skill.id()),
            scope: skill.scope(),
            description: &skill.action.offer().description,
            input_schema: &skill.profile.input_schema,
            listed: skill.listed,
            read_only: skill.profile.read_only,
            idempotent: skill.idempotent,
        })
    }

    /// Says what is wrong with a malformed request, without opening a task for it.
    pub fn check_request(&self, sender: &Identity, message: &Message) -> Result<(), String> {
        Parsed::new(self, message, &Metadata::new()).validate(self, sender).map(drop)
    }
}
