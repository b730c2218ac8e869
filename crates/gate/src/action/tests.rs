//! Which tools a skill may read with, given the other skills on its backend.

use countersign_backend::Tool;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{catalog, kind_of};
use crate::model::ConfigError;
use crate::settings::SkillSettings;

fn tool(name: &str) -> Tool {
    Tool::deserialize(json!({ "name": name, "inputSchema": { "type": "object" } })).unwrap()
}

/// Loads `skill` on a backend that `sibling` also uses.
fn load(skill: &Value, sibling: &Value) -> Result<(), ConfigError> {
    let tools = ["write", "delete", "kubectl_get", "kubectl_patch"].map(tool);
    let skills = [skill, sibling].map(|settings| SkillSettings::deserialize(settings).unwrap());
    let catalog = catalog("MCP server", &tools, skills.iter());
    kind_of(&skills[0])?.prepare("skill", &skills[0], &catalog).map(drop)
}

fn offering(tool: &str, read_only: bool) -> Value {
    json!({ "mcp": "m", "tool": tool, "read_only": read_only })
}

fn deploying(action: &str) -> Value {
    json!({ "mcp": "m", "platform": "kubernetes", "action": action })
}

/// A skill that reads with `tool` for a fact and one that does for `reconcile`, each with the
/// config key of that read.
fn reading_with(tool: &str) -> [(Value, &'static str); 2] {
    let facts = json!({ "before": { "tool": tool } });
    let reconcile = json!({ "tool": tool, "equals": true });
    [
        (json!({ "mcp": "m", "tool": "write", "facts": facts }), "facts.before"),
        (json!({ "mcp": "m", "tool": "write", "reconcile": reconcile }), "reconcile"),
    ]
}

#[track_caller]
fn assert_not_a_read(tool: &str, sibling: &Value) {
    for (skill, key) in reading_with(tool) {
        let error = load(&skill, sibling).unwrap_err();
        assert_eq!(error.problem, "this would call a gated tool with no approval");
        assert_eq!(error.path.join("."), key);
    }
}

#[track_caller]
fn assert_a_read(tool: &str, sibling: &Value) {
    for (skill, _) in reading_with(tool) {
        load(&skill, sibling).unwrap();
    }
}

#[test]
fn a_fact_or_reconcile_cannot_name_a_tool_that_a_skill_offers_as_a_change() {
    assert_not_a_read("delete", &offering("delete", false));
    assert_a_read("delete", &offering("delete", true));
}

#[test]
fn a_fact_or_reconcile_cannot_name_its_own_skills_tool() {
    assert_not_a_read("write", &offering("delete", true));
}

#[test]
fn a_fact_or_reconcile_cannot_name_the_tool_with_which_a_deploy_skill_changes_things() {
    assert_not_a_read("kubectl_patch", &deploying("rollback"));
    assert_a_read("kubectl_get", &deploying("rollback"));
}

#[test]
fn a_deploy_skill_loads_though_its_read_tool_is_offered_as_a_skill_that_needs_approval() {
    let gated_get = offering("kubectl_get", false);
    assert_not_a_read("kubectl_get", &gated_get);
    for action in ["services", "status", "release", "rollback", "restart", "scale"] {
        load(&deploying(action), &gated_get).unwrap();
    }
}
