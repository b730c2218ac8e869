//! The options that check the artifacts of an agent.

use std::num::NonZeroUsize;

use countersign_trust::ArtifactPolicy;

use crate::config::ArtifactsTable;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Artifacts")]
pub struct ArtifactChecks {
    /// Take only artifacts of this media type, such as image/*
    #[arg(long, global = true, value_name = "TYPE")]
    allow_media_type: Option<Vec<String>>,
    /// Take only artifacts whose URLs are on this host
    #[arg(long, global = true, value_name = "DOMAIN")]
    allow_url_host: Option<Vec<String>>,
    /// Refuse an artifact of more bytes than this
    #[arg(long, global = true, value_name = "BYTES")]
    max_artifact_bytes: Option<NonZeroUsize>,
    /// Have ClamAV scan every artifact
    #[arg(long, global = true, value_name = "ADDRESS_OR_SOCKET")]
    clamd: Option<String>,
}

impl ArtifactChecks {
    pub fn policy(&self) -> ArtifactPolicy {
        let artifacts = ArtifactsTable {
            media_types: self.allow_media_type.clone(),
            max_bytes: self.max_artifact_bytes,
            url_hosts: self.allow_url_host.clone(),
            clamd: self.clamd.clone(),
        };
        artifacts.policy()
    }
}
