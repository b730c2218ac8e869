//! The input that every deploy skill shares: the name of a service.

use serde_json::{Map, Value, json};

use super::json::object;
use crate::model::Plan;

/// The schema of an input that names a service, and may have the members in `extra`.
pub(super) fn input_schema(extra: impl IntoIterator<Item = Value>) -> Value {
    let service = json!({
        "type": "string",
        "pattern": "^[a-z0-9][a-z0-9.-]*$",
        "maxLength": 253,
        "examples": ["app-x"],
    });
    let properties: Map<_, _> =
        [json!({ "service": service })].into_iter().chain(extra).flat_map(object).collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": ["service"],
        "additionalProperties": false,
    })
}

pub(super) fn target(input: &Value) -> Option<String> {
    input["service"].as_str().map(Into::into)
}

pub(super) fn service_name(plan: &Plan) -> &str {
    plan.target.as_deref().unwrap_or_default()
}
