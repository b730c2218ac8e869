//! The skills, as tools for chat clients.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_protocol::{Message, Metadata};
use countersign_trust::Identity;
use serde_json::Value;

use crate::Gate;
use crate::request::Request;
use crate::settings::Mistake;

/// The tools that follow a request up. No skill can have their names.
pub const STATUS_TOOL: &str = "task_status";
pub const CANCEL_TOOL: &str = "task_cancel";

pub struct Offered<'a> {
    pub id: &'a str,
    pub tool_name: String,
    pub scope: String,
    pub description: &'a str,
    pub input_schema: &'a Value,
    pub listed: bool,
    pub read_only: bool,
    pub idempotent: bool,
}

/// Strict clients take only letters, digits, `_` and `-`.
pub fn tool_name(skill_id: &str) -> String {
    skill_id.replace('.', "_")
}

pub(crate) fn check_names<'a>(ids: impl Iterator<Item = &'a String>) -> Result<(), Mistake> {
    let mut taken = BTreeMap::from(
        [STATUS_TOOL, CANCEL_TOOL].map(|it| (it.to_owned(), "a tool of the gate's own".to_owned())),
    );
    for id in ids {
        if let Some(other) = taken.insert(tool_name(id), format!("the skill {id:?}")) {
            return Err(Mistake::new(
                &["skills", id],
                format!("chat clients would know both this and {other} as {}", tool_name(id)),
                "rename it",
            ));
        }
    }
    Ok(())
}

impl Gate {
    pub fn offers(&self) -> impl Iterator<Item = Offered<'_>> {
        self.skills.values().map(|skill| Offered {
            id: &skill.id,
            tool_name: tool_name(&skill.id),
            scope: skill.scope(),
            description: &skill.action.offer().description,
            input_schema: &skill.action.offer().input_schema,
            listed: skill.listed,
            read_only: skill.read_only,
            idempotent: skill.idempotent,
        })
    }

    /// Says what is wrong with a request whose task would only ask for a correction.
    pub fn check_request(&self, sender: &Identity, message: &Message) -> Result<(), String> {
        Request::read(self, message, &Metadata::new()).validate(self, sender).map(drop)
    }

    /// How long a plan waits.
    pub fn expiry(&self) -> Duration {
        self.expiry
    }
}
