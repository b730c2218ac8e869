//! The rules that artifacts must satisfy, and the checks that need only one part.

use std::sync::Arc;

use countersign_protocol::{AgentCard, Content, Part, json, media, schemas};
use serde_json::Value;
use url::Url;

use super::clamd::Clamd;
use super::refused::Refused;
use crate::{SetupError, http};

/// The largest artifact that is scanned. This is `clamd`'s default limit on a stream, and it also
/// limits our memory.
const MAX_SCANNED_BYTES: usize = 25 << 20;

/// What artifacts must satisfy, as a server makes them or as a client receives them. By default,
/// anything passes. It also applies to the files and data in an agent's messages.
#[derive(Clone, Debug, Default)]
pub struct ArtifactPolicy {
    media_types: Option<Vec<String>>,
    schemas: Vec<(String, Arc<jsonschema::Validator>)>,
    max_bytes: Option<usize>,
    url_hosts: Option<Vec<String>>,
    pub(super) scanner: Option<Clamd>,
}

impl ArtifactPolicy {
    /// Allows only these media types, such as `image/*`. `application/json` covers every `+json`
    /// type.
    pub fn media_types(mut self, allowed: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.media_types.get_or_insert_default().extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Validates every part of this media type against a JSON Schema. The schema cannot refer to
    /// other documents.
    pub fn schema(
        mut self,
        media_type: impl Into<String>,
        schema: &Value,
    ) -> Result<Self, SetupError> {
        let media_type = media_type.into();
        let validator = jsonschema::validator_for(schema).map_err(|error| {
            SetupError(format!("the schema of {media_type:?} cannot be used: {error}"))
        })?;
        self.schemas.push((media_type, Arc::new(validator)));
        Ok(self)
    }

    /// Validates parts against every schema that a card publishes. A server does this with its own
    /// card.
    pub fn schemas_of(self, card: &AgentCard) -> Result<Self, SetupError> {
        schemas::of(card)
            .try_fold(self, |policy, (media_type, schema)| policy.schema(media_type, schema))
    }

    /// Limits the size of one artifact's content, over all of its chunks.
    pub fn max_bytes(mut self, max: usize) -> Self {
        self.max_bytes = Some(max);
        self
    }

    /// Allows a part's URL only over HTTPS and on these hosts, such as `*.example.com`. With none,
    /// no URL is allowed. What a URL leads to is never fetched, and so never checked.
    pub fn url_hosts(mut self, allowed: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.url_hosts.get_or_insert_default().extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Has ClamAV's `clamd` scan all content, at `HOST:PORT` or at the path of its socket. Content
    /// that it cannot scan is refused, as is an artifact of more than 25 MiB.
    pub fn clamd(mut self, address: impl Into<String>) -> Self {
        self.scanner = Some(Clamd(address.into()));
        self
    }

    /// Whether the policy has no rules, so that everything passes.
    pub(crate) fn is_empty(&self) -> bool {
        self.media_types.is_none()
            && self.schemas.is_empty()
            && self.limit().is_none()
            && self.url_hosts.is_none()
    }

    pub(super) fn limit(&self) -> Option<usize> {
        self.max_bytes.into_iter().chain(self.scanner.as_ref().map(|_| MAX_SCANNED_BYTES)).min()
    }

    /// The checks that need no more than the part itself.
    pub(super) fn check_part(&self, part: &Part) -> Result<(), Refused> {
        let media_type = part.media_type_or_default();
        if let Some(allowed) = &self.media_types
            && !allowed.iter().any(|mode| media::covers(mode, media_type))
        {
            return Err(Refused("has a part whose media type is not allowed".into()));
        }
        if let (Content::Url(url), Some(hosts)) = (&part.content, &self.url_hosts) {
            // Parsers disagree on where the host is in a URL with a user or a backslash.
            let is_plain = |url: &Url| {
                http::is_private_channel(url)
                    && url.username().is_empty()
                    && url.password().is_none()
            };
            if url.contains('\\')
                || !Url::parse(url).is_ok_and(|url| is_plain(&url) && http::is_on(&url, hosts))
            {
                return Err(Refused("has a URL that is not HTTPS on an allowed host".into()));
            }
        }
        let essence = media::essence(media_type);
        for (_, schema) in
            self.schemas.iter().filter(|(name, _)| name.eq_ignore_ascii_case(essence))
        {
            let parse = |text| json::parse::<Value>(text, json::DEFAULT_MAX_DEPTH).ok();
            let fits = match &part.content {
                Content::Data(data) => schema.is_valid(data),
                Content::Text(text) => {
                    parse(text.as_bytes()).is_some_and(|value| schema.is_valid(&value))
                }
                Content::Raw(bytes) => parse(bytes).is_some_and(|value| schema.is_valid(&value)),
                _ => false,
            };
            if !fits {
                return Err(Refused(
                    "has a part that does not fit the schema of its media type".into(),
                ));
            }
        }
        Ok(())
    }
}
