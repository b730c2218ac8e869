//! From 1.0 to 0.3.

use serde_json::{Value, json};

use super::rewrite::{EVENT_KINDS, Object, WRAPPED_DATA_KEY, each, into_object, rename};
use crate::{Call, Reply, StreamResponse, TaskState, json};

/// Writes a call's parameters.
pub fn call(call: &Call) -> Value {
    let mut params = into_object(json::to_value(call));
    params.remove("tenant");
    match call {
        Call::Send(_) | Call::SendStreaming(_) => {
            each(&mut params, "message", message);
            params.entry("configuration").or_insert(json!({}));
            each(&mut params, "configuration", configuration);
        }
        Call::CreatePushConfig(_) => task_push_config(&mut params),
        Call::GetPushConfig(_) | Call::DeletePushConfig(_) | Call::ListPushConfigs(_) => {
            rename(&mut params, "id", "pushNotificationConfigId");
            rename(&mut params, "taskId", "id");
        }
        _ => {}
    }
    params.into()
}

/// Writes a result.
pub fn reply(reply: Reply) -> Value {
    let rewritten = |value, rewrite: fn(&mut Object)| {
        let mut object = into_object(value);
        rewrite(&mut object);
        Value::Object(object)
    };
    match reply {
        Reply::Sent(sent) => event(&sent.into(), false),
        Reply::Event(streamed) => event(&streamed, false),
        Reply::Task(task) => event(&StreamResponse::Task(task), false),
        Reply::PushConfig(config) => rewritten(json::to_value(&config), task_push_config),
        Reply::PushConfigs(page) => page
            .configs
            .iter()
            .map(|config| rewritten(json::to_value(config), task_push_config))
            .collect(),
        Reply::Card(card) => card,
        Reply::Deleted(_) | Reply::Tasks(_) => Value::Null,
    }
}

/// Writes one event. `is_last` is whether its stream closes after it.
pub fn event(event: &StreamResponse, is_last: bool) -> Value {
    let mut wrapper = json::to_value(event);
    let found = EVENT_KINDS
        .into_iter()
        .find_map(|(member, kind)| Some((into_object(wrapper.get_mut(member)?.take()), kind)));
    let (mut object, kind) = found.unwrap_or_default();
    match event {
        StreamResponse::Message(_) => message(&mut object),
        StreamResponse::StatusUpdate(_) => drop(object.insert("final".into(), is_last.into())),
        StreamResponse::ArtifactUpdate(update) => object.extend([
            ("append".into(), update.append.into()),
            ("lastChunk".into(), update.last_chunk.into()),
        ]),
        StreamResponse::Task(_) => {}
    }
    each(&mut object, "status", status);
    each(&mut object, "history", message);
    for key in ["artifact", "artifacts"] {
        each(&mut object, key, |artifact| each(artifact, "parts", part));
    }
    object.insert("kind".into(), kind.into());
    object.into()
}

fn configuration(configuration: &mut Object) {
    let returns_at_once = configuration.remove("returnImmediately").is_some();
    configuration.insert("blocking".into(), (!returns_at_once).into());
    rename(configuration, "taskPushNotificationConfig", "pushNotificationConfig");
    each(configuration, "pushNotificationConfig", push_config);
}

pub(super) fn push_config(config: &mut Object) {
    config.retain(|key, _| key != "tenant" && key != "taskId");
    each(config, "authentication", |authentication| {
        let scheme = authentication.remove("scheme");
        authentication.insert("schemes".into(), scheme.into_iter().collect());
    });
}

fn task_push_config(config: &mut Object) {
    let task_id = config.remove("taskId");
    push_config(config);
    *config = into_object(json!({ "taskId": task_id, "pushNotificationConfig": config }));
}

fn status(status: &mut Object) {
    if let Some(state) = status.get_mut("state") {
        *state = json::from_value::<TaskState>(state).unwrap_or_default().name().into();
    }
    each(status, "message", message);
}

fn message(message: &mut Object) {
    let role =
        if message.get("role").is_some_and(|role| role == "ROLE_USER") { "user" } else { "agent" };
    message.extend([("kind".into(), "message".into()), ("role".into(), role.into())]);
    each(message, "parts", part);
}

fn part(part: &mut Object) {
    let mut file = Object::new();
    for (new, old) in
        [("raw", "bytes"), ("url", "uri"), ("filename", "name"), ("mediaType", "mimeType")]
    {
        file.extend(part.remove(new).map(|value| (old.into(), value)));
    }
    let kind = ["text", "data"].into_iter().find(|kind| part.contains_key(*kind)).unwrap_or("file");
    if kind == "file" {
        part.insert("file".into(), file.into());
    }
    if let Some(data) = part.get_mut("data").filter(|data| !data.is_object()) {
        *data = json!({ "value": data.take() });
        part.entry("metadata").or_insert(json!({}))[WRAPPED_DATA_KEY] = true.into();
    }
    part.insert("kind".into(), kind.into());
}
