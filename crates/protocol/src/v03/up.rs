//! From 0.3 to 1.0.

use serde_json::{Value, json};

use super::rewrite::{EVENT_KINDS, Object, WRAPPED_DATA_KEY, each, into_object, rename};
use crate::{Call, Error, Operation, Reply, TaskState};

/// Reads a call's parameters.
pub fn call(operation: Operation, mut params: Object) -> Result<Call, Error> {
    match operation {
        Operation::Send | Operation::SendStreaming => {
            each(&mut params, "message", message);
            each(&mut params, "configuration", configuration);
        }
        Operation::CreatePushConfig => task_push_config(&mut params),
        Operation::GetPushConfig | Operation::DeletePushConfig | Operation::ListPushConfigs => {
            // In 0.3, `id` is the task's, and a config with no id of its own uses that too.
            params.extend(params.get("id").cloned().map(|id| ("taskId".into(), id)));
            rename(&mut params, "pushNotificationConfigId", "id");
        }
        _ => {}
    }
    operation.call_from_value(&params.into())
}

/// Reads a result, or one event of it.
pub fn reply(operation: Operation, result: Value) -> Result<Reply, Error> {
    let mut wrapper = into_object(json!({ "result": result }));
    let result = match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => {
            each(&mut wrapper, "result", event);
            let kind = &wrapper["result"]["kind"];
            let member = EVENT_KINDS
                .into_iter()
                .find(|(_, name)| kind == name)
                .map_or("unknown", |(member, _)| member);
            json!({ member: wrapper["result"].take() })
        }
        Operation::ListPushConfigs => {
            each(&mut wrapper, "result", task_push_config);
            json!({ "configs": wrapper["result"].take() })
        }
        _ => {
            match operation {
                Operation::GetTask | Operation::Cancel => each(&mut wrapper, "result", event),
                Operation::CreatePushConfig | Operation::GetPushConfig => {
                    each(&mut wrapper, "result", task_push_config)
                }
                _ => {}
            }
            wrapper["result"].take()
        }
    };
    operation.reply_from_value(&result)
}

fn event(event: &mut Object) {
    if event.contains_key("parts") {
        message(event);
    }
    each(event, "status", status);
    each(event, "history", message);
    for key in ["artifact", "artifacts"] {
        each(event, key, |artifact| each(artifact, "parts", part));
    }
}

fn configuration(configuration: &mut Object) {
    let blocks = configuration.remove("blocking").is_none_or(|blocking| blocking != false);
    configuration.insert("returnImmediately".into(), (!blocks).into());
    each(configuration, "pushNotificationConfig", push_config);
    rename(configuration, "pushNotificationConfig", "taskPushNotificationConfig");
}

pub(super) fn push_config(config: &mut Object) {
    each(config, "authentication", |authentication| {
        let scheme = authentication.get("schemes").and_then(|schemes| schemes.get(0)).cloned();
        authentication.extend(scheme.map(|scheme| ("scheme".into(), scheme)));
    });
}

fn task_push_config(wrapper: &mut Object) {
    let mut config = into_object(wrapper.remove("pushNotificationConfig").unwrap_or_default());
    push_config(&mut config);
    wrapper.extend(config);
}

fn status(status: &mut Object) {
    if let Some(state) = status.get_mut("state")
        && let Some(known) = TaskState::ALL.iter().find(|known| *state == known.name())
    {
        *state = known.wire_name().into();
    }
    each(status, "message", message);
}

fn message(message: &mut Object) {
    if let Some(Value::String(role)) =
        message.get_mut("role").filter(|role| *role == "user" || *role == "agent")
    {
        *role = format!("ROLE_{}", role.to_uppercase());
    }
    each(message, "parts", part);
}

fn part(part: &mut Object) {
    let mut file = into_object(part.remove("file").unwrap_or_default());
    for (old, new) in
        [("bytes", "raw"), ("uri", "url"), ("name", "filename"), ("mimeType", "mediaType")]
    {
        part.extend(file.remove(old).map(|value| (new.into(), value)));
    }
    let is_wrapped = part
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .and_then(|metadata| metadata.remove(WRAPPED_DATA_KEY))
        .is_some_and(|flag| flag == true);
    if let Some(data) = part.get_mut("data").filter(|_| is_wrapped)
        && let Some(value) = data.get_mut("value")
    {
        *data = value.take();
    }
}
