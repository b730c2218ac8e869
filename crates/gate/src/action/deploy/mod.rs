//! The deploy skills, apart from any platform.

mod bex;
mod change;
mod choice;
mod facts;
pub(crate) mod kubernetes;
mod logs;
mod platform;
mod release;
mod restart;
mod rollback;
mod scale;
mod services;
mod status;

use serde_json::{Map, Value, json};

use self::change::Change;
use self::platform::Platform;
use super::{Action, Offer, find_tool};
use crate::Plan;
use crate::mcp::Tool;
use crate::settings::{self, Mistake, PlatformAction, Skill};

pub(super) fn prepare(
    id: &str,
    skill: &Skill,
    platform: settings::Platform,
    catalog: &[Tool],
) -> Result<Box<dyn Action>, Mistake> {
    use PlatformAction::*;
    let named = || serde_json::from_value(id.strip_prefix("deploy.")?.into()).ok();
    let action = skill.action.or_else(named).ok_or_else(|| {
        Mistake::new(
            &[],
            "the skill does not say what it does on the platform",
            "set `action` to \"services\", \"status\", \"logs\", \"release\", \"rollback\", \"restart\" or \"scale\"",
        )
    })?;
    let platform: Box<dyn Platform> = match (platform, &skill.namespace) {
        (settings::Platform::Kubernetes, namespace) => Box::new(kubernetes::Kubernetes {
            namespace: namespace.clone().unwrap_or("default".into()),
        }),
        (settings::Platform::Bex, None) => Box::new(bex::Bex),
        (settings::Platform::Bex, Some(_)) => {
            return Err(Mistake::new(&["namespace"], "bex has no namespaces", "remove it"));
        }
    };
    for tool in platform.tools(action) {
        find_tool(catalog, tool, &["platform"]).map_err(|mistake| Mistake {
            advice: "check that `mcp` names this platform's MCP server".into(),
            ..mistake
        })?;
    }
    let offer = match action {
        Services => services::offer(&*platform),
        Status => status::offer(&*platform),
        Logs => logs::offer(&*platform),
        Release => release::offer(&*platform),
        Rollback => rollback::offer(&*platform),
        Restart => restart::offer(&*platform),
        Scale => scale::offer(&*platform),
    };
    let within =
        skill.namespace.as_ref().map(|it| format!(", in the namespace {it}")).unwrap_or_default();
    let description = skill.description.clone().unwrap_or(offer.description + &within);
    let offer = Offer { description, ..offer };
    Ok(match action {
        Services | Status | Logs if skill.ready_timeout.is_some() => {
            return Err(Mistake::new(
                &["ready_timeout"],
                "this skill waits for no release",
                "remove it",
            ));
        }
        Services => Box::new(services::Services { offer, platform }),
        Status => Box::new(status::Status { offer, platform }),
        Logs => Box::new(logs::ReadLogs { offer, platform }),
        Release | Rollback | Restart | Scale if skill.read_only => {
            return Err(Mistake::new(
                &["read_only"],
                "this skill changes a service",
                "remove `read_only`; a policy can let it run with no approval",
            ));
        }
        Release | Rollback | Restart | Scale => {
            let ready_timeout = skill.ready_timeout.map_or(platform.ready_timeout(), |it| it.0);
            Box::new(Change { offer, action, platform, ready_timeout })
        }
    })
}

/// The schema of an input that names a service, and may have the members in `more`.
fn input_schema(more: impl IntoIterator<Item = Value>) -> Value {
    let service = json!({ "type": "string", "pattern": "^[a-z0-9][a-z0-9.-]*$", "maxLength": 253, "examples": ["app-x"] });
    let properties: Map<_, _> =
        [json!({ "service": service })].into_iter().chain(more).flat_map(object).collect();
    json!({ "type": "object", "properties": properties, "required": ["service"], "additionalProperties": false })
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(members) = value { members } else { Map::new() }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn target(input: &Value) -> Option<String> {
    input["service"].as_str().map(Into::into)
}

fn service(plan: &Plan) -> &str {
    plan.target.as_deref().unwrap_or_default()
}
