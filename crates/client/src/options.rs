//! The settings that a builder collects, and that the rest of the client reads.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Binding, Limits};
use countersign_trust::http::ClientTls;
use countersign_trust::{ArtifactPolicy, TokenSource};

use crate::error::{ClientError, Result};
use crate::trust::Trust;
use crate::verified_card::CardChange;

type OnChange = Arc<dyn Fn(&CardChange) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub trust: Trust,
    pub limits: Limits,
    pub tokens: Option<Arc<TokenSource>>,
    pub tls: ClientTls,
    pub artifacts: Arc<ArtifactPolicy>,
    pub tenant: String,
    pub skills: Vec<String>,
    pub bindings: Vec<Binding>,
    pub reconnect_for: Duration,
    pub on_change: Option<OnChange>,
}

impl Options {
    pub fn http(&self) -> Result<reqwest::ClientBuilder> {
        self.tls.builder().map_err(|error| ClientError::Setup(error.to_string()))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            trust: Trust::default(),
            limits: Limits::default(),
            tokens: None,
            tls: ClientTls::default(),
            artifacts: Arc::default(),
            tenant: String::new(),
            skills: Vec::new(),
            bindings: Vec::new(),
            reconnect_for: Duration::from_secs(60),
            on_change: None,
        }
    }
}
