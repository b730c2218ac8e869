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
        let mut policy = ArtifactPolicy::default();
        if let Some(types) = self.media_types {
            policy = policy.media_types(types);
        }
        if let Some(max) = self.max_bytes {
            policy = policy.max_bytes(max.get());
        }
        if let Some(hosts) = self.url_hosts {
            policy = policy.url_hosts(hosts);
        }
        if let Some(address) = self.clamd {
            policy = policy.clamd(address);
        }
        policy
    }

    /// As `policy`, but JSON and text are always allowed, since the gate's own plans and results
    /// use them.
    pub fn for_the_gate(mut self) -> ArtifactPolicy {
        if let Some(types) = &mut self.media_types {
            types.extend(["application/json", "text/plain"].map(Into::into));
        }
        self.policy()
    }
}
