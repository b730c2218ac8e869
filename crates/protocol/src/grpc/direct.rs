//! The fast path, which converts field by field: it decodes send requests, and encodes tasks and
//! events. A property test checks that it agrees with the conversion through JSON.

use a2a_pb::protojson as pb;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::convert::{decode, from_json, to_json};
use crate::{
    Artifact, Content, Error, Message, Metadata, Part, Role, SendMessageRequest, StreamResponse,
    Task, TaskStatus, Timestamp, json,
};

/// Decodes a send request. `None` if it is invalid; the conversion through JSON then gives the
/// error.
pub(super) fn decode_send_request(
    bytes: Bytes,
    max_depth: usize,
) -> Option<Box<SendMessageRequest>> {
    let pb::SendMessageRequest { tenant, message, configuration, metadata } = decode(bytes).ok()?;
    let message = message?;
    let parts = message.parts.into_iter().map(|part| {
        let depth_left = max_depth.checked_sub(4)?;
        let content = match part.content? {
            pb::part::Content::Text(text) => Content::Text(text),
            pb::part::Content::Raw(bytes) => Content::Raw(bytes),
            pb::part::Content::Url(url) => Content::Url(url),
            pb::part::Content::Data(data) => {
                Content::Data(decode_through_json(Some(data), depth_left)?)
            }
        };
        let metadata = decode_through_json(part.metadata, depth_left)?;
        Some(Part { content, metadata, filename: part.filename, media_type: part.media_type })
    });
    let message = Message {
        message_id: message.message_id,
        context_id: message.context_id,
        task_id: message.task_id,
        role: *Role::ALL.iter().find(|role| **role as i32 == message.role)?,
        parts: parts.collect::<Option<_>>()?,
        metadata: decode_through_json(message.metadata, max_depth.checked_sub(3)? + 1)?,
        extensions: message.extensions,
        reference_task_ids: message.reference_task_ids,
    };
    let configuration = decode_through_json(configuration, max_depth - 1)?;
    let metadata = decode_through_json(metadata, max_depth - 1)?;
    Some(Box::new(SendMessageRequest { tenant, message, configuration, metadata }))
}

/// Converts a member that has no direct mapping. It may nest at most `depth_left` levels.
fn decode_through_json<T: DeserializeOwned + Default>(
    member: Option<impl Serialize>,
    depth_left: usize,
) -> Option<T> {
    let Some(member) = member else { return Some(T::default()) };
    let value = to_json(member).ok()?;
    json::check_value_depth(&value, depth_left).ok()?;
    T::deserialize(value).ok()
}

pub(super) fn encode_event(event: StreamResponse) -> Result<pb::StreamResponse, Error> {
    use pb::stream_response::Payload;
    let payload = match event {
        StreamResponse::Task(task) => Payload::Task(encode_task(task)?),
        StreamResponse::Message(message) => Payload::Message(encode_message(message)?),
        StreamResponse::StatusUpdate(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: update.task_id,
            context_id: update.context_id,
            status: Some(encode_status(update.status)?),
            metadata: encode_metadata(update.metadata)?,
        }),
        StreamResponse::ArtifactUpdate(update) => {
            Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
                task_id: update.task_id,
                context_id: update.context_id,
                artifact: Some(encode_artifact(update.artifact)?),
                append: update.append,
                last_chunk: update.last_chunk,
                metadata: encode_metadata(update.metadata)?,
            })
        }
    };
    Ok(pb::StreamResponse { payload: Some(payload) })
}

pub(super) fn encode_task(task: Task) -> Result<pb::Task, Error> {
    Ok(pb::Task {
        id: task.id,
        context_id: task.context_id,
        status: Some(encode_status(task.status)?),
        artifacts: encode_all(task.artifacts, encode_artifact)?,
        history: encode_all(task.history, encode_message)?,
        metadata: encode_metadata(task.metadata)?,
    })
}

fn encode_status(status: TaskStatus) -> Result<pb::TaskStatus, Error> {
    let message = status.message.map(encode_message).transpose()?;
    let mut encoded = pb::TaskStatus { state: status.state as i32, message, timestamp: None };
    if let Some(millis) = status.timestamp.map(Timestamp::as_millis) {
        let time = encoded.timestamp.insert(Default::default());
        time.seconds = millis.div_euclid(1000);
        time.nanos = millis.rem_euclid(1000) as i32 * 1_000_000;
    }
    Ok(encoded)
}

fn encode_message(message: Message) -> Result<pb::Message, Error> {
    Ok(pb::Message {
        message_id: message.message_id,
        context_id: message.context_id,
        task_id: message.task_id,
        role: message.role as i32,
        parts: encode_all(message.parts, encode_part)?,
        metadata: encode_metadata(message.metadata)?,
        extensions: message.extensions,
        reference_task_ids: message.reference_task_ids,
    })
}

fn encode_artifact(artifact: Artifact) -> Result<pb::Artifact, Error> {
    Ok(pb::Artifact {
        artifact_id: artifact.artifact_id,
        name: artifact.name,
        description: artifact.description,
        parts: encode_all(artifact.parts, encode_part)?,
        metadata: encode_metadata(artifact.metadata)?,
        extensions: artifact.extensions,
    })
}

fn encode_part(part: Part) -> Result<pb::Part, Error> {
    let content = match part.content {
        Content::Text(text) => pb::part::Content::Text(text),
        Content::Raw(bytes) => pb::part::Content::Raw(bytes),
        Content::Url(url) => pb::part::Content::Url(url),
        Content::Data(data) => pb::part::Content::Data(from_json(data)?),
    };
    Ok(pb::Part {
        content: Some(content),
        metadata: encode_metadata(part.metadata)?,
        filename: part.filename,
        media_type: part.media_type,
    })
}

fn encode_metadata<T: DeserializeOwned>(metadata: Metadata) -> Result<Option<T>, Error> {
    (!metadata.is_empty()).then(|| from_json(Value::Object(metadata))).transpose()
}

fn encode_all<T, U>(all: Vec<T>, convert: fn(T) -> Result<U, Error>) -> Result<Vec<U>, Error> {
    all.into_iter().map(convert).collect()
}
