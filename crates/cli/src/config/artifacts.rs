//! The `[artifacts]` table.

use std::num::NonZeroUsize;

use countersign_trust::ArtifactPolicy;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArtifactsTable {
    pub media_types: Option<Vec<String>>,
    pub max_bytes: Option<NonZeroUsize>,
    pub url_hosts: Option<Vec<String>>,
    pub clamd: Option<String>,
}

impl ArtifactsTable {
    pub fn policy(self) -> ArtifactPolicy {
        let mut policy = self
            .media_types
            .into_iter()
            .fold(ArtifactPolicy::default(), ArtifactPolicy::media_types);
        policy = self.max_bytes.into_iter().fold(policy, |policy, max| policy.max_bytes(max.get()));
        policy = self.url_hosts.into_iter().fold(policy, ArtifactPolicy::url_hosts);
        self.clamd.into_iter().fold(policy, ArtifactPolicy::clamd)
    }

    /// The gate's own plans and results are JSON and text, whatever else a tool may return.
    pub fn for_the_gate(mut self) -> ArtifactPolicy {
        self.media_types
            .iter_mut()
            .for_each(|it| it.extend(["application/json", "text/plain"].map(Into::into)));
        self.policy()
    }
}
