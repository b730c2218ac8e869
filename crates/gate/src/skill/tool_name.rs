//! The name under which chat clients know a skill, as an MCP tool.

use std::collections::BTreeMap;

use crate::model::ConfigError;

/// The gate's own tools, which check on a request and cancel it. No skill can have their names.
pub const STATUS_TOOL: &str = "task_status";
pub const CANCEL_TOOL: &str = "task_cancel";

/// A skill's id with `_` for each `.`, since strict clients take only letters, digits, `_` and `-`.
pub fn tool_name(skill_id: &str) -> String {
    skill_id.replace('.', "_")
}

/// Refuses two skills that would have the same tool name.
pub(crate) fn check_tool_names<'a>(
    ids: impl Iterator<Item = &'a String>,
) -> Result<(), ConfigError> {
    let mut taken = BTreeMap::from(
        [STATUS_TOOL, CANCEL_TOOL]
            .map(|name| (name.to_owned(), "a tool of the gate's own".to_owned())),
    );
    for id in ids {
        if let Some(other) = taken.insert(tool_name(id), format!("the skill {id:?}")) {
            return Err(ConfigError::new(
                &["skills", id],
                format!("chat clients would know both this and {other} as {}", tool_name(id)),
                "rename it",
            ));
        }
    }
    Ok(())
}
