//! The schemas of a deploy skill's facts, which policies read, and the facts that need no read.

use serde_json::{Map, Value, json};

use super::json::object;
use super::platform::Platform;
use crate::action::schema::closed;

/// The facts that need no read, which are all that a read-only skill has.
pub(super) fn configured(platform: &dyn Platform) -> Map<String, Value> {
    in_namespace(platform.namespace())
}

pub(super) fn in_namespace(namespace: &str) -> Map<String, Value> {
    let namespace = Some(namespace).filter(|name| !name.is_empty());
    namespace.map(|name| ("namespace".into(), name.into())).into_iter().collect()
}

fn configured_schemas(platform: &dyn Platform) -> Map<String, Value> {
    configured(platform).into_iter().map(|(name, _)| (name, json!({ "type": "string" }))).collect()
}

pub(super) fn schema_of_read(platform: &dyn Platform) -> Value {
    closed(configured_schemas(platform).into())
}

/// The schema of a change's facts. `extra` has the schemas of those that only this action has.
pub(super) fn schema_of_change(platform: &dyn Platform, extra: Value) -> Value {
    let text = json!({ "type": "string" });
    let release = closed(json!({ "revision": text, "identity": text, "image": text }));
    let common = json!({ "from": release, "to": release, "state": {} });
    let mut schemas = configured_schemas(platform);
    schemas.extend([common, platform.extra_facts(), extra].into_iter().flat_map(object));
    closed(schemas.into())
}
