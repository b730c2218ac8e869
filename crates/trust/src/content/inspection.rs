//! Applying a policy to one task's artifacts, which may come in chunks.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use countersign_protocol::{Artifact, Content, Message, Part};
use serde_json::Value;

use super::policy::ArtifactPolicy;
use super::refused::Refused;

const MAX_BUFFERED_BYTES: usize = 100 << 20;

/// Checks the artifacts of one task. Each chunk is scanned as it comes, and an artifact of several
/// chunks is scanned once more when it is complete. So malware cannot hide across a chunk boundary,
/// and the work stays linear.
pub struct Inspection {
    policy: Arc<ArtifactPolicy>,
    artifacts: HashMap<String, PartialArtifact>,
    /// The bytes that `artifacts` holds.
    buffered_bytes: usize,
}

#[derive(Default)]
struct PartialArtifact {
    size: usize,
    /// The content so far. It is buffered only if there is a scanner.
    bytes: Vec<u8>,
    has_unscanned_boundary: bool,
}

fn bytes(part: &Part) -> Cow<'_, [u8]> {
    match &part.content {
        Content::Text(text) | Content::Url(text) => text.as_bytes().into(),
        Content::Raw(bytes) => bytes[..].into(),
        Content::Data(data) => data.to_string().into_bytes().into(),
        _ => Cow::default(),
    }
}

/// Appends every name and string in a value, unescaped and one to a line. In JSON text, escapes
/// could hide them from a scanner.
fn append_strings(value: &Value, into: &mut Vec<u8>) {
    match value {
        Value::String(text) => into.extend(text.bytes().chain([b'\n'])),
        Value::Array(items) => items.iter().for_each(|item| append_strings(item, into)),
        Value::Object(members) => members.iter().for_each(|(name, member)| {
            into.extend(name.bytes().chain([b'\n']));
            append_strings(member, into);
        }),
        _ => {}
    }
}

impl Inspection {
    /// An inspection that has seen nothing yet.
    pub fn new(policy: Arc<ArtifactPolicy>) -> Self {
        Self { policy, artifacts: HashMap::new(), buffered_bytes: 0 }
    }

    /// Checks a chunk. Without `append` it replaces its artifact; `last` says that the artifact is
    /// now complete.
    pub async fn chunk(
        &mut self,
        chunk: &Artifact,
        append: bool,
        last: bool,
    ) -> Result<(), Refused> {
        if self.policy.is_empty() {
            return Ok(());
        }
        let earlier = self.artifacts.remove(&chunk.artifact_id).unwrap_or_default();
        self.buffered_bytes -= earlier.bytes.len();
        let mut partial = if append { earlier } else { PartialArtifact::default() };
        self.check_parts(&chunk.parts, &mut partial).await?;
        self.scan_metadata(chunk).await?;
        if self.buffered_bytes + partial.bytes.len() > MAX_BUFFERED_BYTES {
            return Err(Refused(format!(
                "takes its task past the {MAX_BUFFERED_BYTES} bytes that can be scanned"
            )));
        }
        if last {
            self.scan_whole(&mut partial).await?;
        }
        self.buffered_bytes += partial.bytes.len();
        self.artifacts.insert(chunk.artifact_id.clone(), partial);
        Ok(())
    }

    /// Checks every part of a message that is not plain text.
    pub async fn message(&self, message: &Message) -> Result<(), Refused> {
        let is_plain_text = |part: &&Part| {
            part.as_text().is_some()
                && part.filename.is_empty()
                && part.media_type_or_default() == "text/plain"
        };
        self.check_parts(
            message.parts.iter().filter(|part| !is_plain_text(part)),
            &mut PartialArtifact::default(),
        )
        .await
    }

    /// Scans, as a whole, each artifact whose last chunk was never marked as such.
    pub async fn finish(&mut self) -> Result<(), Refused> {
        self.buffered_bytes = 0;
        for (_, mut partial) in std::mem::take(&mut self.artifacts) {
            self.scan_whole(&mut partial).await?;
        }
        Ok(())
    }

    async fn check_parts<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a Part>,
        partial: &mut PartialArtifact,
    ) -> Result<(), Refused> {
        let parts: Vec<_> = parts.into_iter().collect();
        for part in parts {
            self.policy.check_part(part)?;
            let Some(limit) = self.policy.limit() else { continue };
            let mut content = bytes(part);
            partial.size += content.len();
            if partial.size > limit {
                return Err(Refused(format!("is larger than the limit of {limit} bytes")));
            }
            let Some(scanner) = &self.policy.scanner else { continue };
            if let Content::Data(data) = &part.content {
                content.to_mut().clear();
                append_strings(data, content.to_mut());
            }
            scanner.scan(&content).await?;
            partial.has_unscanned_boundary |= !partial.bytes.is_empty();
            partial.bytes.extend_from_slice(&content);
        }
        Ok(())
    }

    /// Scans the metadata of a chunk and of its parts, since that can carry content too.
    async fn scan_metadata(&self, chunk: &Artifact) -> Result<(), Refused> {
        let Some(scanner) = &self.policy.scanner else { return Ok(()) };
        let mut content = Vec::new();
        let all = chunk.parts.iter().map(|part| &part.metadata).chain([&chunk.metadata]);
        all.flat_map(|metadata| metadata.values())
            .for_each(|value| append_strings(value, &mut content));
        if content.is_empty() { Ok(()) } else { scanner.scan(&content).await }
    }

    async fn scan_whole(&self, partial: &mut PartialArtifact) -> Result<(), Refused> {
        match &self.policy.scanner {
            Some(scanner) if std::mem::take(&mut partial.has_unscanned_boundary) => {
                scanner.scan(&partial.bytes).await
            }
            _ => Ok(()),
        }
    }
}
