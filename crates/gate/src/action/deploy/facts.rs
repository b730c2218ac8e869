//! The facts of a deploy skill's plan, which policies read.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::choice::Release;
use super::object;
use super::platform::Platform;
use crate::Plan;
use crate::action::schema::closed;
use crate::settings::PlatformAction;

/// The facts that a change has on every platform. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Facts {
    pub from: Release,
    /// A new release has no revision yet. A restart and a scale stay on `from`.
    pub to: Release,
    /// Set for a rollback alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_healthy: Option<String>,
    /// Set for a scale alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// Holds the precondition.
    pub state: Value,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Replicas {
    pub from: u64,
    pub to: u64,
}

/// A change's plan, with its facts read back.
pub(super) struct Planned<'a> {
    pub action: PlatformAction,
    pub plan: &'a Plan,
    pub facts: Facts,
}

impl<'a> Planned<'a> {
    /// Facts that cannot be read match no platform's state, so the plan is stale.
    pub fn new(action: PlatformAction, plan: &'a Plan) -> Self {
        Self { action, plan, facts: Facts::deserialize(&plan.facts).unwrap_or_default() }
    }

    pub fn argument(&self, name: &str) -> &'a Value {
        self.plan.arguments.get(name).unwrap_or(&Value::Null)
    }

    pub fn noun(&self) -> &'static str {
        match self.action {
            PlatformAction::Rollback => "rollback",
            PlatformAction::Restart => "restart",
            PlatformAction::Scale => "scaling",
            _ => "deploy",
        }
    }
}

/// The facts that need no read, which are all that a read-only skill has.
pub(super) fn configured(platform: &dyn Platform) -> Map<String, Value> {
    let namespace = Some(platform.namespace()).filter(|it| !it.is_empty());
    namespace.map(|name| ("namespace".into(), name.into())).into_iter().collect()
}

fn configured_schemas(platform: &dyn Platform) -> Map<String, Value> {
    configured(platform).into_iter().map(|(name, _)| (name, json!({ "type": "string" }))).collect()
}

pub(super) fn schema_of_read(platform: &dyn Platform) -> Value {
    closed(configured_schemas(platform).into())
}

/// `more` has the schemas of the facts that only this action has.
pub(super) fn schema_of_change(platform: &dyn Platform, more: Value) -> Value {
    let text = json!({ "type": "string" });
    let release = closed(json!({ "revision": text, "identity": text, "image": text }));
    let common = json!({ "from": release, "to": release, "state": {} });
    let mut schemas = configured_schemas(platform);
    schemas.extend([common, platform.more_facts(), more].into_iter().flat_map(object));
    closed(schemas.into())
}
