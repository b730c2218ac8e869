//! A send request from protobuf, and tasks and events to it, member by member. A property test
//! holds these to what the way through JSON gives.

use a2a_pb::protojson as pb;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{decode, from_json, to_json};
use crate::*;

/// Nothing if the request is at fault. The way through JSON then says how.
pub(super) fn request(bytes: Bytes, max_depth: usize) -> Option<Box<SendMessageRequest>> {
    let pb::SendMessageRequest { tenant, message, configuration, metadata } = decode(bytes).ok()?;
    let message = message?;
    let parts = message.parts.into_iter().map(|part| {
        let room = max_depth.checked_sub(4)?;
        let content = match part.content? {
            pb::part::Content::Text(text) => Content::Text(text),
            pb::part::Content::Raw(bytes) => Content::Raw(bytes),
            pb::part::Content::Url(url) => Content::Url(url),
            pb::part::Content::Data(data) => Content::Data(read(Some(data), room)?),
        };
        let metadata = read(part.metadata, room)?;
        Some(Part { content, metadata, filename: part.filename, media_type: part.media_type })
    });
    let message = Message {
        message_id: message.message_id,
        context_id: message.context_id,
        task_id: message.task_id,
        role: *Role::ALL.iter().find(|it| **it as i32 == message.role)?,
        parts: parts.collect::<Option<_>>()?,
        metadata: read(message.metadata, max_depth.checked_sub(3)? + 1)?,
        extensions: message.extensions,
        reference_task_ids: message.reference_task_ids,
    };
    let (configuration, metadata) =
        (read(configuration, max_depth - 1)?, read(metadata, max_depth - 1)?);
    Some(Box::new(SendMessageRequest { tenant, message, configuration, metadata }))
}

/// A member that has no mapping here, and `room` levels to nest in.
fn read<T: DeserializeOwned + Default>(member: Option<impl Serialize>, room: usize) -> Option<T> {
    let Some(member) = member else { return Some(T::default()) };
    let value = to_json(member).ok()?;
    json::check_value_depth(&value, room).ok()?;
    T::deserialize(value).ok()
}

pub(super) fn event(event: StreamResponse) -> Result<pb::StreamResponse, Error> {
    use pb::stream_response::Payload;
    let payload = match event {
        StreamResponse::Task(it) => Payload::Task(task(it)?),
        StreamResponse::Message(it) => Payload::Message(message(it)?),
        StreamResponse::StatusUpdate(it) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: it.task_id,
            context_id: it.context_id,
            status: Some(status(it.status)?),
            metadata: members(it.metadata)?,
        }),
        StreamResponse::ArtifactUpdate(it) => {
            Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
                task_id: it.task_id,
                context_id: it.context_id,
                artifact: Some(artifact(it.artifact)?),
                append: it.append,
                last_chunk: it.last_chunk,
                metadata: members(it.metadata)?,
            })
        }
    };
    Ok(pb::StreamResponse { payload: Some(payload) })
}

pub(super) fn task(it: Task) -> Result<pb::Task, Error> {
    Ok(pb::Task {
        id: it.id,
        context_id: it.context_id,
        status: Some(status(it.status)?),
        artifacts: each(it.artifacts, artifact)?,
        history: each(it.history, message)?,
        metadata: members(it.metadata)?,
    })
}

fn status(it: TaskStatus) -> Result<pb::TaskStatus, Error> {
    let message = it.message.map(message).transpose()?;
    let mut status = pb::TaskStatus { state: it.state as i32, message, timestamp: None };
    if let Some(millis) = it.timestamp.map(Timestamp::as_millis) {
        let time = status.timestamp.insert(Default::default());
        time.seconds = millis.div_euclid(1000);
        time.nanos = millis.rem_euclid(1000) as i32 * 1_000_000;
    }
    Ok(status)
}

fn message(it: Message) -> Result<pb::Message, Error> {
    Ok(pb::Message {
        message_id: it.message_id,
        context_id: it.context_id,
        task_id: it.task_id,
        role: it.role as i32,
        parts: each(it.parts, part)?,
        metadata: members(it.metadata)?,
        extensions: it.extensions,
        reference_task_ids: it.reference_task_ids,
    })
}

fn artifact(it: Artifact) -> Result<pb::Artifact, Error> {
    Ok(pb::Artifact {
        artifact_id: it.artifact_id,
        name: it.name,
        description: it.description,
        parts: each(it.parts, part)?,
        metadata: members(it.metadata)?,
        extensions: it.extensions,
    })
}

fn part(it: Part) -> Result<pb::Part, Error> {
    let content = match it.content {
        Content::Text(text) => pb::part::Content::Text(text),
        Content::Raw(bytes) => pb::part::Content::Raw(bytes),
        Content::Url(url) => pb::part::Content::Url(url),
        Content::Data(data) => pb::part::Content::Data(from_json(data)?),
    };
    Ok(pb::Part {
        content: Some(content),
        metadata: members(it.metadata)?,
        filename: it.filename,
        media_type: it.media_type,
    })
}

fn members<T: DeserializeOwned>(metadata: Metadata) -> Result<Option<T>, Error> {
    (!metadata.is_empty()).then(|| from_json(Value::Object(metadata))).transpose()
}

fn each<T, U>(all: Vec<T>, convert: fn(T) -> Result<U, Error>) -> Result<Vec<U>, Error> {
    all.into_iter().map(convert).collect()
}
