//! Each operation's request and response, in protobuf.

use a2a_pb::protojson as pb;
use bytes::Bytes;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::convert::{decode, from_json, to_json};
use super::direct;
use crate::{Call, Error, Operation, Reply, json};

/// What comes before a method's name in its path.
pub const SERVICE_PATH: &str = "/lf.a2a.v1.A2AService/";

/// Converts one message type between JSON and protobuf bytes.
struct Transcoder {
    encode: fn(Value) -> Result<Bytes, Error>,
    decode: fn(Bytes) -> Result<Value, Error>,
}

fn of<T: Message + Default + Serialize + DeserializeOwned>() -> Transcoder {
    Transcoder {
        encode: |value| Ok(from_json::<T>(value)?.encode_to_vec().into()),
        decode: |bytes| to_json(decode::<T>(bytes)?),
    }
}

/// The transcoders of an operation's request and response.
fn transcoders(operation: Operation) -> (Transcoder, Transcoder) {
    use Operation::*;
    let empty = Transcoder { encode: |_| Ok(Bytes::new()), decode: |_| Ok(json!({})) };
    match operation {
        Send => (of::<pb::SendMessageRequest>(), of::<pb::SendMessageResponse>()),
        SendStreaming => (of::<pb::SendMessageRequest>(), of::<pb::StreamResponse>()),
        GetTask => (of::<pb::GetTaskRequest>(), of::<pb::Task>()),
        ListTasks => (of::<pb::ListTasksRequest>(), of::<pb::ListTasksResponse>()),
        Cancel => (of::<pb::CancelTaskRequest>(), of::<pb::Task>()),
        Subscribe => (of::<pb::SubscribeToTaskRequest>(), of::<pb::StreamResponse>()),
        CreatePushConfig => {
            (of::<pb::TaskPushNotificationConfig>(), of::<pb::TaskPushNotificationConfig>())
        }
        GetPushConfig => (
            of::<pb::GetTaskPushNotificationConfigRequest>(),
            of::<pb::TaskPushNotificationConfig>(),
        ),
        ListPushConfigs => (
            of::<pb::ListTaskPushNotificationConfigsRequest>(),
            of::<pb::ListTaskPushNotificationConfigsResponse>(),
        ),
        DeletePushConfig => (of::<pb::DeleteTaskPushNotificationConfigRequest>(), empty),
        GetExtendedCard => (of::<pb::GetExtendedAgentCardRequest>(), of::<pb::AgentCard>()),
    }
}

/// Writes a request.
pub fn encode_call(call: &Call) -> Result<Bytes, Error> {
    (transcoders(call.operation()).0.encode)(json::to_value(call))
}

/// Reads a request.
pub fn decode_call(operation: Operation, message: Bytes, max_depth: usize) -> Result<Call, Error> {
    let call = match operation {
        Operation::Send => direct::decode_send_request(message.clone(), max_depth).map(Call::Send),
        Operation::SendStreaming => {
            direct::decode_send_request(message.clone(), max_depth).map(Call::SendStreaming)
        }
        _ => None,
    };
    if let Some(call) = call {
        return Ok(call);
    }
    let params = (transcoders(operation).0.decode)(message)?;
    json::check_value_depth(&params, max_depth)?;
    operation.call_from_value(&params)
}

/// Writes a response, or one event of it.
pub fn encode_reply(operation: Operation, reply: Reply) -> Result<Bytes, Error> {
    let bytes = match reply {
        // `SendMessageResponse` has the same field numbers as `StreamResponse`.
        Reply::Sent(sent) => direct::encode_event(sent.into())?.encode_to_vec(),
        Reply::Event(event) => direct::encode_event(event)?.encode_to_vec(),
        Reply::Task(task) => direct::encode_task(task)?.encode_to_vec(),
        other => return (transcoders(operation).1.encode)(json::to_value(&other)),
    };
    Ok(bytes.into())
}

/// Reads a response, or one event of it.
pub fn decode_reply(
    operation: Operation,
    message: Bytes,
    max_depth: usize,
) -> Result<Reply, Error> {
    let result = (transcoders(operation).1.decode)(message)?;
    json::check_value_depth(&result, max_depth)?;
    operation.reply_from_value(&result)
}
