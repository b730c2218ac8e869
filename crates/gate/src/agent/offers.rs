//! What the MCP endpoint needs to offer the skills as tools.

use std::sync::Arc;

use countersign_protocol::{Message, Metadata};
use countersign_trust::Identity;
use serde_json::Value;

use crate::gate::Gate;
use crate::request::read::Parsed;
use crate::rules::scope_of;
use crate::skill::{Skill, tool_name};

#[derive(Clone)]
pub struct OfferedSkill(pub(crate) Arc<Skill>);

impl OfferedSkill {
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// Its name at `/mcp`.
    pub fn tool_name(&self) -> String {
        tool_name(self.id())
    }

    pub fn description(&self) -> &str {
        &self.0.action.offer().description
    }

    pub fn input_schema(&self) -> &Value {
        &self.0.profile.input_schema
    }

    /// Whether the gate wrote its schema, as it does for a deploy skill.
    pub fn is_built_in(&self) -> bool {
        self.0.is_built_in
    }

    pub fn is_open_to(&self, caller: &Identity) -> bool {
        self.0.profile.is_open_to(caller)
    }

    pub fn is_listed(&self) -> bool {
        self.0.listed
    }

    pub fn is_read_only(&self) -> bool {
        self.0.profile.read_only
    }

    pub fn is_idempotent(&self) -> bool {
        self.0.profile.idempotent
    }
}

impl Gate {
    /// The skills that the config names.
    pub fn offers(&self) -> impl Iterator<Item = OfferedSkill> {
        self.skills.values().cloned().map(OfferedSkill)
    }

    /// The scopes that anyone may know of.
    pub fn listed_scopes(&self) -> Vec<String> {
        let skills = self.skills.values().filter(|skill| skill.listed).map(|skill| skill.scope());
        skills.chain(self.exposed.values().map(|exposed| scope_of(&exposed.wildcard()))).collect()
    }

    /// Says what is wrong with a malformed request, without opening a task for it.
    pub fn check_request(&self, sender: &Identity, message: &Message) -> Result<(), String> {
        Parsed::new(self, message, &Metadata::new()).validate(self, sender).map(drop)
    }
}
