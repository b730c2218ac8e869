//! Taking one event to its webhook.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_engine::Head;
use countersign_protocol::{A2A_JSON, Version};
use countersign_trust::http::{describe, guarded};
use countersign_trust::{WebhookPolicy, check_webhook_url};
use http::header::CONTENT_TYPE;
use tokio::sync::OnceCell;

use super::signed::signed_post;
use super::stored_config::StoredConfig;
use crate::keys::Keys;

/// One event for one webhook.
pub struct Push<'a> {
    /// Its task.
    pub head: &'a Head,
    /// Its number in the task's log.
    pub seq: u64,
    /// The event as JSON.
    pub body: String,
    pub(super) to: &'a StoredConfig,
}

/// Delivers pushes. Only the simulator has another way than HTTP.
#[async_trait]
pub trait Courier: Send + Sync {
    /// The error says why it must be tried again.
    async fn deliver(&self, push: Push<'_>) -> Result<(), String>;
}

pub(crate) struct HttpCourier {
    policy: WebhookPolicy,
    keys: Arc<Keys>,
    /// Made on first use, because making one reads the system's certificates.
    http: OnceCell<reqwest::Client>,
}

impl HttpCourier {
    pub fn new(policy: WebhookPolicy, keys: Arc<Keys>) -> Self {
        Self { policy, keys, http: OnceCell::new() }
    }
}

#[async_trait]
impl Courier for HttpCourier {
    async fn deliver(&self, Push { head, seq, body, to }: Push<'_>) -> Result<(), String> {
        // The policy may have been tightened since the webhook was registered.
        check_webhook_url(&self.policy, &to.config.url)?;
        let http = self.http.get_or_try_init(async || guarded(self.policy.clone()));
        let media_type = if to.version == Version::V0_3 { "application/json" } else { A2A_JSON };
        let mut request = http
            .await
            .map_err(describe)?
            .post(&to.config.url)
            .headers(to.headers().map_err(|error| error.to_string())?)
            .header(CONTENT_TYPE, media_type);
        for (name, value) in head.trace.iter().flat_map(|trace| trace.headers()) {
            request = request.header(name, value);
        }
        let id_fields = [&*head.id, &to.config.id, &seq.to_string()];
        signed_post(request, &self.keys.ring(), None, &id_fields, body).await
    }
}
