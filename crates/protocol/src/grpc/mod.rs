//! The gRPC binding's messages and statuses.
//!
//! The model crosses to protobuf through its JSON, by way of types generated from the normative
//! proto. Only what a busy server handles most takes the shorter way in `direct`.

mod direct;
mod size;

use std::collections::HashMap;

use a2a_pb::protojson as pb;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub use self::size::count_values;
use crate::error::{self, BAD_REQUEST, DOMAIN, ERROR_INFO};
use crate::{Call, Error, ErrorKind, Operation, Reply, json};

/// What comes before a method's name in its path.
pub const SERVICE_PATH: &str = "/lf.a2a.v1.A2AService/";

/// One message type's way to and from JSON.
struct Type {
    encode: fn(Value) -> Result<Bytes, Error>,
    decode: fn(Bytes) -> Result<Value, Error>,
}

fn of<T: prost::Message + Default + Serialize + DeserializeOwned>() -> Type {
    Type {
        encode: |value| Ok(from_json::<T>(value)?.encode_to_vec().into()),
        decode: |bytes| to_json(decode::<T>(bytes)?),
    }
}

fn from_json<T: DeserializeOwned>(mut value: Value) -> Result<T, Error> {
    // A protobuf `Value` holds only doubles.
    json::for_each_number(&mut value, &mut |number| {
        let large = number.as_f64().filter(|it| it.abs() > i32::MAX.into());
        if let Some(double) = large.and_then(serde_json::Number::from_f64) {
            *number = double;
        }
    });
    T::deserialize(value).map_err(|error| {
        Error::new(ErrorKind::Internal, format!("the value has no protobuf form: {error}"))
    })
}

fn to_json(message: impl Serialize) -> Result<Value, Error> {
    let mut value = serde_json::to_value(message)
        .map_err(|error| Error::new(ErrorKind::InvalidParams, error.to_string()))?;
    json::whole_doubles_to_integers(&mut value);
    Ok(value)
}

fn decode<T: prost::Message + Default>(bytes: Bytes) -> Result<T, Error> {
    T::decode(bytes).map_err(|error| match error.to_string().contains("recursion limit") {
        true => Error::new(
            ErrorKind::TooLarge,
            "the message is nested deeper than protobuf's limit of 100 levels",
        ),
        false => Error::new(ErrorKind::Parse, "the message is not valid protobuf"),
    })
}

/// An operation's request and response.
fn types(operation: Operation) -> (Type, Type) {
    use Operation::*;
    let empty = Type { encode: |_| Ok(Bytes::new()), decode: |_| Ok(json!({})) };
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
    (types(call.operation()).0.encode)(json::to_value(call))
}

/// Reads a request.
pub fn decode_call(operation: Operation, message: Bytes, max_depth: usize) -> Result<Call, Error> {
    let call = match operation {
        Operation::Send => direct::request(message.clone(), max_depth).map(Call::Send),
        Operation::SendStreaming => {
            direct::request(message.clone(), max_depth).map(Call::SendStreaming)
        }
        _ => None,
    };
    if let Some(call) = call {
        return Ok(call);
    }
    let params = (types(operation).0.decode)(message)?;
    json::check_value_depth(&params, max_depth)?;
    operation.call_from_value(&params)
}

/// Writes a response, or one event of it.
pub fn encode_reply(operation: Operation, reply: Reply) -> Result<Bytes, Error> {
    let bytes = match reply {
        // Its members have the numbers that they have in an event.
        Reply::Sent(sent) => direct::event(sent.into())?.encode_to_vec(),
        Reply::Event(event) => direct::event(event)?.encode_to_vec(),
        Reply::Task(task) => direct::task(task)?.encode_to_vec(),
        other => return (types(operation).1.encode)(json::to_value(&other)),
    };
    Ok(bytes.into())
}

/// Reads a response, or one event of it.
pub fn decode_reply(
    operation: Operation,
    message: Bytes,
    max_depth: usize,
) -> Result<Reply, Error> {
    let result = (types(operation).1.decode)(message)?;
    json::check_value_depth(&result, max_depth)?;
    operation.reply_from_value(&result)
}

fn code(kind: ErrorKind) -> Code {
    match kind.mapping().grpc {
        "INVALID_ARGUMENT" => Code::InvalidArgument,
        "NOT_FOUND" => Code::NotFound,
        "UNIMPLEMENTED" => Code::Unimplemented,
        "FAILED_PRECONDITION" => Code::FailedPrecondition,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        "PERMISSION_DENIED" => Code::PermissionDenied,
        "RESOURCE_EXHAUSTED" => Code::ResourceExhausted,
        "UNAVAILABLE" => Code::Unavailable,
        _ => Code::Internal,
    }
}

/// Writes an error. It travels in headers, which clients cap at 8 KiB, so long words are cut.
pub fn status(error: Error) -> Status {
    let short = |text: &str| text[..text.floor_char_boundary(400)].to_owned();
    let text = |value: &Value| short(value.as_str().unwrap_or_default());
    let mut details = ErrorDetails::with_error_info(error.kind().reason(), DOMAIN, HashMap::new());
    for violation in
        error.details().iter().filter_map(|it| it["fieldViolations"].as_array()).flatten()
    {
        details
            .add_bad_request_violation(text(&violation["field"]), text(&violation["description"]));
    }
    if let Some(wait) = error.retry_after() {
        details.set_retry_info(Some(wait));
    }
    let mut status =
        Status::with_error_details(code(error.kind()), short(error.message()), details);
    if let Some(wait) = error.retry_after() {
        status.metadata_mut().insert("retry-after", wait.as_secs().into());
    }
    status
}

/// Reads an error.
pub fn read_status(status: &Status) -> Error {
    let given = status.get_error_details();
    let info = given
        .error_info()
        .map(|it| json!({ "@type": ERROR_INFO, "reason": it.reason, "domain": it.domain }));
    let violations = given.bad_request().map(|it| {
        let violations: Value = it
            .field_violations
            .iter()
            .map(|it| json!({ "field": it.field, "description": it.description }))
            .collect();
        json!({ "@type": BAD_REQUEST, "fieldViolations": violations })
    });
    let retry = given.retry_info().and_then(|it| it.retry_delay).map(error::retry_info);
    let kind = match status.code() {
        // What tonic says of a message past its size limit.
        Code::OutOfRange => Some(ErrorKind::TooLarge),
        other => ErrorKind::find(|it| code(it.kind) == other),
    };
    error::received(
        kind.unwrap_or(ErrorKind::Internal),
        status.message(),
        Some(&info.into_iter().chain(violations).chain(retry).collect()),
    )
}

/// Leaves messages as bytes, so that one code path carries every method.
#[derive(Clone, Copy, Debug)]
pub struct Opaque;

impl Opaque {
    /// tonic would set 8 KiB aside, twice, for each call and each idle stream.
    fn buffers() -> BufferSettings {
        BufferSettings::new(1000, 32 << 10)
    }
}

impl Codec for Opaque {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Opaque {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::buffers()
    }
}

impl Decoder for Opaque {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::buffers()
    }
}
