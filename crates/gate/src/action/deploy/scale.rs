//! Planning a change to the number of a service's instances.

use serde_json::json;

use super::draft::{self, ChangeDraft};
use super::facts;
use super::input::{input_schema, service_name};
use super::planned::{Facts, Replicas};
use super::platform::{ServiceState, Workloads};
use crate::action::Offer;
use crate::action::schema::closed;
use crate::model::{Ending, Plan, Reason};
use crate::settings::PlatformAction;

pub(super) fn offer(platform: &dyn Workloads) -> Offer {
    let number = json!({ "type": "integer" });
    let mut input = input_schema([platform.extra_input(PlatformAction::Scale)]);
    input["required"] = json!(["service", "replicas"]);
    input["properties"]["replicas"]["description"] = "How many instances to run".into();
    input["properties"]["replicas"]["examples"] = json!([3]);
    let mut result = draft::result_schema();
    result["properties"]["replicas"] = number.clone();
    Offer {
        description: "Sets the number of a service's instances, and waits until they are live"
            .into(),
        input_schema: input,
        result_schema: Some(result),
        facts_schema: facts::schema_of_change(
            platform,
            json!({ "replicas": closed(json!({ "from": number, "to": number })) }),
        ),
        may_give_text: false,
    }
}

pub(super) fn plan(
    platform: &dyn Workloads,
    plan: &Plan,
    state: &ServiceState,
) -> Result<ChangeDraft, Ending> {
    let from = state.replicas;
    // Clients that go through protobuf send every number as a double.
    let to = plan.input["replicas"].as_f64().unwrap_or_default() as u64;
    if from == to {
        let text = format!("{} is already scaled to {to}", service_name(plan));
        return Err(Ending::new(Reason::NoChange, text));
    }
    let stops = (to == 0).then(|| "This stops the service: no instance will be left.".into());
    Ok(ChangeDraft {
        summary: format!("Scale {}: {from} → {to} instances", service_name(plan)),
        warnings: stops.into_iter().collect(),
        facts: Facts {
            from: state.current.clone(),
            to: state.current.clone(),
            replicas: Some(Replicas { from, to }),
            ..Facts::default()
        },
        call: platform.scale(state, to),
    })
}
