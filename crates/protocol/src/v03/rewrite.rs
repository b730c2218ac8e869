//! What the rewrites in both directions share.

use serde_json::{Map, Value};

/// Each event's member in 1.0, and its `kind` in 0.3.
pub(super) const EVENT_KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

/// The metadata key that marks wrapped data. Data in 0.3 must be an object, so the official SDKs
/// wrap any other value in one.
pub(super) const WRAPPED_DATA_KEY: &str = "data_part_compat";

pub(super) type Object = Map<String, Value>;

/// Rewrites the object at `key`, or each object in the array there.
pub(super) fn each(parent: &mut Object, key: &str, rewrite: fn(&mut Object)) {
    match parent.get_mut(key) {
        Some(Value::Object(object)) => rewrite(object),
        Some(Value::Array(items)) => {
            items.iter_mut().filter_map(Value::as_object_mut).for_each(rewrite)
        }
        _ => {}
    }
}

pub(super) fn rename(object: &mut Object, from: &str, to: &str) {
    if let Some(value) = object.remove(from).filter(|value| !value.is_null()) {
        object.insert(to.into(), value);
    }
}

pub(super) fn into_object(value: Value) -> Object {
    if let Value::Object(object) = value { object } else { Object::new() }
}
