//! Planning a restart: new instances of the current release.

use serde_json::json;

use super::draft::{self, ChangeDraft};
use super::facts;
use super::input::{input_schema, service_name};
use super::planned::Facts;
use super::platform::{ServiceState, Workloads};
use crate::action::Offer;
use crate::model::Plan;

pub(super) fn offer(platform: &dyn Workloads) -> Offer {
    Offer {
        description: "Replaces a service's instances with new ones of the same release, and \
            waits until those are live"
            .into(),
        input_schema: input_schema([]),
        result_schema: Some(draft::result_schema()),
        facts_schema: facts::schema_of_change(platform, json!({})),
        may_give_text: false,
    }
}

pub(super) fn plan(platform: &dyn Workloads, plan: &Plan, state: &ServiceState) -> ChangeDraft {
    let current = &state.current;
    ChangeDraft {
        summary: format!(
            "Restart {}: revision {} ({})",
            service_name(plan),
            current.revision,
            current.image
        ),
        warnings: Vec::new(),
        facts: Facts { from: current.clone(), to: current.clone(), ..Facts::default() },
        call: platform.restart(state),
    }
}
