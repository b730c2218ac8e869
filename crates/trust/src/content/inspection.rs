//! Applying a policy to one task's artifacts, which may come in chunks.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use countersign_protocol::{Artifact, Content, Message, Part};
use serde_json::Value;

use super::{ArtifactPolicy, Refused};

const MAX_KEPT_BYTES: usize = 100 << 20;

/// Each chunk is scanned as it comes, and an artifact of several again once it is whole, so that
/// nothing hides across a seam and the work stays linear.
pub struct Inspection {
    policy: Arc<ArtifactPolicy>,
    artifacts: HashMap<String, Seen>,
    /// The bytes that `artifacts` holds.
    kept: usize,
}

#[derive(Default)]
struct Seen {
    size: usize,
    /// Kept only for a scanner.
    bytes: Vec<u8>,
    has_unscanned_seam: bool,
}

fn bytes(part: &Part) -> Cow<'_, [u8]> {
    match &part.content {
        Content::Text(text) | Content::Url(text) => text.as_bytes().into(),
        Content::Raw(bytes) => bytes[..].into(),
        Content::Data(data) => data.to_string().into_bytes().into(),
        _ => Cow::default(),
    }
}

/// A value's strings as a reader gets them, since JSON's escapes would hide some from a scanner.
fn unescaped(value: &Value, into: &mut Vec<u8>) {
    match value {
        Value::String(text) => into.extend(text.bytes().chain([b'\n'])),
        Value::Array(items) => items.iter().for_each(|it| unescaped(it, into)),
        Value::Object(members) => members.iter().for_each(|(name, it)| {
            into.extend(name.bytes().chain([b'\n']));
            unescaped(it, into);
        }),
        _ => {}
    }
}

impl Inspection {
    /// An inspection that has seen nothing yet.
    pub fn new(policy: Arc<ArtifactPolicy>) -> Self {
        Self { policy, artifacts: HashMap::new(), kept: 0 }
    }

    /// Checks a chunk. Without `append` it starts its artifact anew; `last` says that it is whole.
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
        self.kept -= earlier.bytes.len();
        let mut seen = if append { earlier } else { Seen::default() };
        self.take(&chunk.parts, &mut seen).await?;
        self.take_metadata(chunk).await?;
        if self.kept + seen.bytes.len() > MAX_KEPT_BYTES {
            return Err(Refused(format!(
                "takes its task past the {MAX_KEPT_BYTES} bytes that can be scanned"
            )));
        }
        if last {
            self.scan_whole(&mut seen).await?;
        }
        self.kept += seen.bytes.len();
        self.artifacts.insert(chunk.artifact_id.clone(), seen);
        Ok(())
    }

    /// Checks whatever a message holds beside its words.
    pub async fn message(&self, message: &Message) -> Result<(), Refused> {
        let is_words = |part: &&Part| {
            part.as_text().is_some()
                && part.filename.is_empty()
                && part.media_type_or_default() == "text/plain"
        };
        self.take(message.parts.iter().filter(|it| !is_words(it)), &mut Seen::default()).await
    }

    /// Scans the artifacts that never said that they were whole.
    pub async fn finish(&mut self) -> Result<(), Refused> {
        self.kept = 0;
        for (_, mut seen) in std::mem::take(&mut self.artifacts) {
            self.scan_whole(&mut seen).await?;
        }
        Ok(())
    }

    async fn take<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a Part>,
        seen: &mut Seen,
    ) -> Result<(), Refused> {
        let parts: Vec<_> = parts.into_iter().collect();
        for part in parts {
            self.policy.check_part(part)?;
            let Some(limit) = self.policy.limit() else { continue };
            let mut content = bytes(part);
            seen.size += content.len();
            if seen.size > limit {
                return Err(Refused(format!("is larger than the limit of {limit} bytes")));
            }
            let Some(scanner) = &self.policy.scanner else { continue };
            if let Content::Data(data) = &part.content {
                content.to_mut().clear();
                unescaped(data, content.to_mut());
            }
            scanner.scan(&content).await?;
            seen.has_unscanned_seam |= !seen.bytes.is_empty();
            seen.bytes.extend_from_slice(&content);
        }
        Ok(())
    }

    /// Metadata can carry content too.
    async fn take_metadata(&self, chunk: &Artifact) -> Result<(), Refused> {
        let Some(scanner) = &self.policy.scanner else { return Ok(()) };
        let mut content = Vec::new();
        let all = chunk.parts.iter().map(|it| &it.metadata).chain([&chunk.metadata]);
        all.flat_map(|it| it.values()).for_each(|it| unescaped(it, &mut content));
        if content.is_empty() { Ok(()) } else { scanner.scan(&content).await }
    }

    async fn scan_whole(&self, seen: &mut Seen) -> Result<(), Refused> {
        match &self.policy.scanner {
            Some(scanner) if std::mem::take(&mut seen.has_unscanned_seam) => {
                scanner.scan(&seen.bytes).await
            }
            _ => Ok(()),
        }
    }
}
