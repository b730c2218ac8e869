//! What agents exchange: parts, and the messages and artifacts that hold them.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::wire::{Base64, Key, one_of};
use crate::{Error, ErrorKind, Metadata, json, new_id};

/// One piece of a message or artifact.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Part {
    /// What the part holds.
    pub content: Content,
    /// Free-form members.
    pub metadata: Metadata,
    /// A name for the content as a file. It comes from the peer: never use it as a path unchecked.
    pub filename: String,
    /// The content's media type. Empty when unset.
    pub media_type: String,
}

/// What a [`Part`] holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text(String),
    /// The bytes of a file.
    Raw(Vec<u8>),
    /// Where a file can be fetched.
    Url(String),
    /// Any JSON value.
    Data(Value),
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text(text.into()).into()
    }

    /// A part that holds a JSON value.
    pub fn data(data: Value) -> Self {
        Content::Data(data).into()
    }

    /// A part that holds a file's bytes.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Content::Raw(bytes.into()).into()
    }

    /// A part that points to a file.
    pub fn url(url: impl Into<String>) -> Self {
        Content::Url(url.into()).into()
    }

    /// Sets the media type.
    pub fn with_media_type(mut self, media_type: impl Into<String>) -> Self {
        self.media_type = media_type.into();
        self
    }

    /// Sets the file name.
    pub fn with_filename(mut self, filename: impl Into<String>) -> Self {
        self.filename = filename.into();
        self
    }

    /// The stated media type, or else the one that this kind of content has.
    pub fn media_type_or_default(&self) -> &str {
        match (&self.content, self.media_type.as_str()) {
            (Content::Text(_), "") => "text/plain",
            (Content::Data(_), "") => "application/json",
            (_, "") => "application/octet-stream",
            (_, stated) => stated,
        }
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// The value, if this is a data part.
    pub fn as_data(&self) -> Option<&Value> {
        if let Content::Data(data) = &self.content { Some(data) } else { None }
    }
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self {
            content,
            metadata: Metadata::new(),
            filename: String::new(),
            media_type: String::new(),
        }
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<Value> for Part {
    fn from(data: Value) -> Self {
        Self::data(data)
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match &self.content {
            Content::Text(text) => map.serialize_entry("text", text)?,
            Content::Raw(bytes) => map.serialize_entry("raw", &Base64(bytes.as_slice()))?,
            Content::Url(url) => map.serialize_entry("url", url)?,
            Content::Data(data) => map.serialize_entry("data", data)?,
        }
        if !self.metadata.is_empty() {
            map.serialize_entry("metadata", &self.metadata)?;
        }
        for (name, text) in [("filename", &self.filename), ("mediaType", &self.media_type)] {
            if !text.is_empty() {
                map.serialize_entry(name, text)?;
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PartVisitor)
    }
}

struct PartVisitor;

impl<'de> Visitor<'de> for PartVisitor {
    type Value = Part;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Part object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Part, A::Error> {
        let mut part = Part::text("");
        let (mut text, mut raw, mut url, mut data) = (None, None, None, None);
        while let Some(Key(key)) = map.next_key()? {
            match &*key {
                "text" => text = map.next_value::<Option<_>>()?.map(Content::Text),
                "raw" => {
                    raw = map.next_value::<Option<_>>()?.map(|Base64(bytes)| Content::Raw(bytes))
                }
                "url" => url = map.next_value::<Option<_>>()?.map(Content::Url),
                "data" => data = Some(map.next_value::<Value>()?),
                "metadata" => part.metadata = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "filename" => part.filename = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "mediaType" | "media_type" => {
                    part.media_type = map.next_value::<Option<_>>()?.unwrap_or_default()
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        // `"data": null` counts as content only if the part has no other.
        let alone = text.is_none() && raw.is_none() && url.is_none();
        let data = data.filter(|value| alone || !value.is_null()).map(Content::Data);
        part.content = one_of([text, raw, url, data], "text, raw, url and data")?;
        Ok(part)
    }
}

enumeration! {
    /// Who sent a message.
    pub enum Role {
        /// Not stated.
        #[default]
        Unspecified = 0 "ROLE_UNSPECIFIED",
        /// The client.
        User = 1 "ROLE_USER",
        /// The agent.
        Agent = 2 "ROLE_AGENT",
    }
}

message! {
    /// One thing said by the client or the agent.
    #[derive(Debug)]
    pub struct Message {
        /// Chosen by the sender. Sending the same id again does not repeat the work.
        message_id: String = "messageId" [required],
        /// The conversation that it belongs to. Empty when unset.
        context_id: String = "contextId",
        /// The task that it continues. Empty when unset.
        task_id: String = "taskId",
        /// Who sent it.
        role: Role = "role" [required],
        /// Its content.
        parts: Vec<Part> = "parts" [required],
        /// Free-form members.
        metadata: Metadata = "metadata",
        /// The URIs of the extensions that it uses.
        extensions: Vec<String> = "extensions",
        /// Earlier tasks that it refers to.
        reference_task_ids: Vec<String> = "referenceTaskIds",
    }
}

impl Message {
    /// A client's message with a fresh id.
    pub fn new(parts: impl IntoIterator<Item = Part>) -> Self {
        Self {
            message_id: new_id(),
            role: Role::User,
            parts: parts.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Sets the id. Keep it the same when you retry a request.
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.message_id = id.into();
        self
    }

    /// Sets one member of the metadata.
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The text parts, joined by line breaks.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }

    /// The first data part's value.
    pub fn data(&self) -> Option<&Value> {
        self.parts.iter().find_map(Part::as_data)
    }

    /// The first data part's value, or else the text read as JSON, since many clients send only
    /// text. Text parts of prose may stand beside the one that holds a JSON object. A whole number
    /// such as `7.0` becomes `7`, because protobuf peers cannot tell them apart.
    pub fn json(&self) -> Result<Value, Error> {
        let mut value = match self.data() {
            Some(data) => data.clone(),
            None => self.json_in_text().map_err(|error| {
                let problem =
                    format!("the message has no data part, and its text is not usable: {error}");
                Error::new(error.kind(), problem)
            })?,
        };
        json::whole_doubles_to_integers(&mut value);
        Ok(value)
    }

    fn json_in_text(&self) -> Result<Value, Error> {
        let parse = |text: &str| json::parse::<Value>(text.as_bytes(), json::DEFAULT_MAX_DEPTH);
        parse(&self.text()).or_else(|of_whole| {
            let each = self.parts.iter().filter_map(|part| parse(part.as_text()?).ok());
            let mut objects = each.filter(Value::is_object);
            let first = objects.next().ok_or(of_whole)?;
            if objects.all(|other| other == first) {
                return Ok(first);
            }
            let problem = "several of its parts hold a JSON object, and they differ; send only one";
            Err(Error::new(ErrorKind::InvalidParams, problem))
        })
    }
}

impl<T: Into<Part>> From<T> for Message {
    fn from(part: T) -> Self {
        Self::new([part.into()])
    }
}

message! {
    /// An output of a task.
    #[derive(Debug)]
    pub struct Artifact {
        /// Unique within the task.
        artifact_id: String = "artifactId" [required],
        /// A name for people. Empty when unset.
        name: String = "name",
        /// What it is. Empty when unset.
        description: String = "description",
        /// Its content.
        parts: Vec<Part> = "parts" [required],
        /// Free-form members.
        metadata: Metadata = "metadata",
        /// The URIs of the extensions that it uses.
        extensions: Vec<String> = "extensions",
    }
}

impl Artifact {
    /// An artifact whose id and name are both `name`.
    pub fn new(name: impl Into<String>, parts: impl IntoIterator<Item = Part>) -> Self {
        let name = name.into();
        Self {
            artifact_id: name.clone(),
            name,
            parts: parts.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Sets one member of the metadata.
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The text parts, joined as streamed chunks are: with nothing between them.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }

    /// The first data part's value.
    pub fn data(&self) -> Option<&Value> {
        self.parts.iter().find_map(Part::as_data)
    }

    pub(crate) fn append(&mut self, chunk: Self) {
        self.parts.extend(chunk.parts);
        self.metadata.extend(chunk.metadata);
        for (kept, given) in
            [(&mut self.name, chunk.name), (&mut self.description, chunk.description)]
        {
            if !given.is_empty() {
                *kept = given;
            }
        }
        for uri in chunk.extensions {
            if !self.extensions.contains(&uri) {
                self.extensions.push(uri);
            }
        }
    }
}

/// Content with no name of its own becomes the artifact named `result`.
impl<T: Into<Part>> From<T> for Artifact {
    fn from(part: T) -> Self {
        Self::new("result", [part.into()])
    }
}
