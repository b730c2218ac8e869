//! A2A 0.3 on JSON-RPC, as rewrites of JSON to and from 1.0.
//!
//! A rewrite leaves alone whatever does not have the shape that it expects, so that the 1.0
//! reader reports it.

pub mod card;
mod down;
mod up;

use serde_json::{Map, Value};

pub use self::down::{call as write_call, event as write_event, reply as write_reply};
pub use self::up::{call as read_call, reply as read_reply};
use crate::Operation;

/// 0.3 has no ListTasks.
const METHODS: [(Operation, &str); 10] = [
    (Operation::Send, "message/send"),
    (Operation::SendStreaming, "message/stream"),
    (Operation::GetTask, "tasks/get"),
    (Operation::Cancel, "tasks/cancel"),
    (Operation::Subscribe, "tasks/resubscribe"),
    (Operation::CreatePushConfig, "tasks/pushNotificationConfig/set"),
    (Operation::GetPushConfig, "tasks/pushNotificationConfig/get"),
    (Operation::ListPushConfigs, "tasks/pushNotificationConfig/list"),
    (Operation::DeletePushConfig, "tasks/pushNotificationConfig/delete"),
    (Operation::GetExtendedCard, "agent/getAuthenticatedExtendedCard"),
];

/// Each event's member in 1.0, and its `kind` in 0.3.
const KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

/// Data in 0.3 is an object. The official SDKs wrap any other value and mark it with this key.
const WRAPPED: &str = "data_part_compat";

/// The operation with this 0.3 method name.
pub fn operation(method: &str) -> Option<Operation> {
    METHODS.into_iter().find(|it| it.1 == method).map(|it| it.0)
}

/// The operation's 0.3 method name.
pub fn method(operation: Operation) -> Option<&'static str> {
    METHODS.into_iter().find(|it| it.0 == operation).map(|it| it.1)
}

type Object = Map<String, Value>;

/// Rewrites the object at `key`, or each object in the array there.
fn each(parent: &mut Object, key: &str, rewrite: fn(&mut Object)) {
    match parent.get_mut(key) {
        Some(Value::Object(object)) => rewrite(object),
        Some(Value::Array(items)) => {
            items.iter_mut().filter_map(Value::as_object_mut).for_each(rewrite)
        }
        _ => {}
    }
}

fn rename(object: &mut Object, from: &str, to: &str) {
    if let Some(value) = object.remove(from).filter(|it| !it.is_null()) {
        object.insert(to.into(), value);
    }
}

fn into_object(value: Value) -> Object {
    if let Value::Object(object) = value { object } else { Object::new() }
}
