//! A change's plan, and the facts in it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::choice::Release;
use crate::model::Plan;
use crate::settings::PlatformAction;

/// The facts that a change has on every platform. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Facts {
    pub from: Release,
    /// A new release has no revision yet. A restart and a scale stay on `from`.
    pub to: Release,
    /// Set only for a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_healthy: Option<String>,
    /// Set only for a scale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// The values that the call depends on, in the platform's own form. The precondition is taken
    /// from them.
    #[serde(rename = "state")]
    pub snapshot: Value,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Replicas {
    pub from: u64,
    pub to: u64,
}

/// A change's plan, with its facts read back.
pub(super) struct PlannedChange<'a> {
    pub action: PlatformAction,
    pub plan: &'a Plan,
    pub facts: Facts,
}

impl<'a> PlannedChange<'a> {
    /// Reads the facts back from the plan. If they cannot be read they are left empty, which
    /// matches no service, so the plan is stale.
    pub fn new(action: PlatformAction, plan: &'a Plan) -> Self {
        Self { action, plan, facts: Facts::deserialize(&plan.facts).unwrap_or_default() }
    }

    pub fn argument(&self, name: &str) -> &'a Value {
        self.plan.arguments.get(name).unwrap_or(&Value::Null)
    }

    /// What messages call this change.
    pub fn noun(&self) -> &'static str {
        match self.action {
            PlatformAction::Rollback => "rollback",
            PlatformAction::Restart => "restart",
            PlatformAction::Scale => "scaling",
            _ => "deploy",
        }
    }
}
