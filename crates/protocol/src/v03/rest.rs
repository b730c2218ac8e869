//! The server's side of 0.3's HTTP+JSON binding. Its bodies are the ProtoJSON of 0.3's protobuf
//! messages, which differ from both 1.0 and 0.3's JSON-RPC.

use serde_json::{Value, json};

use super::rewrite::{Object, WRAPPED_DATA_KEY, each, into_object, rename};
use super::{down, up};
use crate::rest::Route;
use crate::{Call, Error, Operation, Reply, StreamResponse, json};

/// What every route begins with, below the interface's URL.
pub const PREFIX: &str = "/v1/";

/// Each member of a file in 1.0, where it is the part's own, and its name in 0.3.
const FILE_MEMBERS: [(&str, &str); 4] = [
    ("raw", "fileWithBytes"),
    ("url", "fileWithUri"),
    ("filename", "name"),
    ("mediaType", "mimeType"),
];

/// Matches a path that follows [`PREFIX`].
pub fn find_route(method: &str, path: &str) -> Result<Route, Error> {
    Route::find(method, if path == "card" { "extendedAgentCard" } else { path })
}

/// Reads a call, as [`Route::call`] does for 1.0.
pub fn read_call(route: Route, query: &str, body: &[u8], max_depth: usize) -> Result<Call, Error> {
    route.call_rewritten(query, body, max_depth, |operation, params| match operation {
        Operation::Send | Operation::SendStreaming => {
            rename(params, "request", "message");
            each(params, "message", read_message);
            each(params, "configuration", read_configuration);
        }
        Operation::CreatePushConfig => read_push_config(params),
        _ => {}
    })
}

fn read_message(message: &mut Object) {
    rename(message, "content", "parts");
    each(message, "parts", |part| {
        let mut file = into_object(part.remove("file").unwrap_or_default());
        for (new, old) in FILE_MEMBERS {
            part.extend(file.remove(old).map(|value| (new.into(), value)));
        }
        if let Some(Value::Object(mut wrapper)) = part.remove("data") {
            part.insert("data".into(), wrapper.remove("data").unwrap_or(json!({})));
        }
    });
}

/// ProtoJSON leaves out a `false`, so a configuration that does not say `blocking` does not block.
fn read_configuration(configuration: &mut Object) {
    let blocks = configuration.remove("blocking").is_some_and(|blocking| blocking == true);
    configuration.insert("returnImmediately".into(), (!blocks).into());
    each(configuration, "pushNotification", up::push_config);
    rename(configuration, "pushNotification", "taskPushNotificationConfig");
}

/// The proto makes the request's `config` the body, and the Python SDK sends the whole request.
fn read_push_config(params: &mut Object) {
    let mut wrapper = params.remove("config").map_or_else(|| std::mem::take(params), into_object);
    *params = into_object(wrapper.remove("pushNotificationConfig").unwrap_or_default());
    up::push_config(params);
}

/// Writes a result.
pub fn write_reply(reply: Reply) -> Value {
    let (mut wrapper, rewrite): (_, fn(&mut Object)) = match &reply {
        Reply::Sent(sent) => return write_event(&sent.clone().into(), false),
        Reply::Event(event) => return write_event(event, false),
        Reply::Deleted(_) | Reply::Card(_) => return json::to_value(&reply),
        Reply::Task(task) => (json!({ "result": task }), write_body),
        Reply::Tasks(page) => (json!({ "result": page.tasks }), write_body),
        Reply::PushConfig(config) => (json!({ "result": config }), write_push_config),
        Reply::PushConfigs(page) => {
            (json!({ "result": page }), |page| each(page, "configs", write_push_config))
        }
    };
    wrapper.as_object_mut().into_iter().for_each(|wrapper| each(wrapper, "result", rewrite));
    wrapper["result"].take()
}

/// Writes one event. `is_last` is whether its stream closes after it.
pub fn write_event(event: &StreamResponse, is_last: bool) -> Value {
    let mut wrapper = into_object(json::to_value(event));
    each(&mut wrapper, "message", write_message);
    for member in ["task", "statusUpdate", "artifactUpdate"] {
        each(&mut wrapper, member, write_body);
    }
    if let Some(update) = wrapper.get_mut("statusUpdate") {
        update["final"] = is_last.into();
    }
    wrapper.into()
}

/// Rewrites a task or an update.
fn write_body(body: &mut Object) {
    each(body, "status", |status| {
        if let Some(state) = status.get_mut("state").filter(|state| *state == "TASK_STATE_CANCELED")
        {
            *state = "TASK_STATE_CANCELLED".into();
        }
        each(status, "message", write_message);
    });
    each(body, "history", write_message);
    for key in ["artifact", "artifacts"] {
        each(body, key, |artifact| each(artifact, "parts", write_part));
    }
}

/// A protobuf reader refuses a member that its message lacks.
fn write_message(message: &mut Object) {
    message.remove("referenceTaskIds");
    each(message, "parts", write_part);
    rename(message, "parts", "content");
}

fn write_part(part: &mut Object) {
    let file: Object = FILE_MEMBERS
        .into_iter()
        .filter_map(|(new, old)| Some((old.into(), part.remove(new)?)))
        .collect();
    match part.remove("data") {
        Some(data @ Value::Object(_)) => drop(part.insert("data".into(), json!({ "data": data }))),
        Some(other) => {
            part.insert("data".into(), json!({ "data": { "value": other } }));
            part.entry("metadata").or_insert(json!({}))[WRAPPED_DATA_KEY] = true.into();
        }
        None if part.contains_key("text") => {}
        None => drop(part.insert("file".into(), file.into())),
    }
}

fn write_push_config(config: &mut Object) {
    let text = |name: &str| config.get(name).and_then(Value::as_str).unwrap_or_default();
    let name = format!("tasks/{}/pushNotificationConfigs/{}", text("taskId"), text("id"));
    down::push_config(config);
    *config = into_object(json!({ "name": name, "pushNotificationConfig": config }));
}
