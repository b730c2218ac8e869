//! Finding the webhooks that are due, and delivering their events.

use std::sync::Arc;

use countersign_engine::store::Webhook;
use countersign_engine::{Engine, Entry, Head, Job, Observation};
use countersign_protocol::{A2A_JSON, Error, StreamResponse, Timestamp, Version, json, v03};
use countersign_trust::http::{describe, guarded};
use countersign_trust::{MasterKey, WebhookPolicy, check_webhook_url};
use http::header::CONTENT_TYPE;
use tokio::sync::OnceCell;

use super::retry::next_retry_at;
use super::signed::signed_post;
use super::stored_config::StoredConfig;
use crate::keys::Keys;
use crate::waiting;

/// Limits how many sockets push delivery holds open.
const MAX_CONCURRENT_DELIVERIES: usize = 512;

pub(crate) struct Outbox {
    pub policy: WebhookPolicy,
    pub master_key: MasterKey,
    engine: Arc<Engine>,
    keys: Arc<Keys>,
    /// Made on first use, since loading the system's certificates takes a while.
    http: OnceCell<reqwest::Client>,
}

impl Outbox {
    pub fn start(
        engine: &Arc<Engine>,
        keys: Arc<Keys>,
        master_key: MasterKey,
        policy: WebhookPolicy,
    ) -> Arc<Self> {
        let outbox = Arc::new(Self {
            policy,
            master_key,
            engine: engine.clone(),
            keys,
            http: OnceCell::new(),
        });
        engine.spawn(outbox.clone().run());
        outbox
    }

    async fn run(self: Arc<Self>) {
        let job = |Webhook { task_id, id, due, .. }| {
            let outbox = self.clone();
            let name = format!("push/{task_id}/{id}");
            let attempt = async move { outbox.drain(&task_id, &id).await };
            Job { name, due: due.unwrap_or_default(), attempt }
        };
        let store = self.engine.store();
        let earliest = |limit| async move {
            Ok(store.pending_webhooks(limit).await?.into_iter().map(job).collect())
        };
        self.engine.run_due_jobs(MAX_CONCURRENT_DELIVERIES, self.engine.outbox(), earliest).await;
    }

    /// Delivers a webhook's events until it has caught up, fails, or is deleted. A failed delivery
    /// is not an error: it schedules a retry. Errors come from the store.
    async fn drain(&self, task_id: &str, id: &str) -> Result<(), Error> {
        let store = self.engine.store();
        // Read the webhook before each event, since another replica may have advanced or replaced
        // it.
        let reload = async || {
            Ok::<_, Error>(
                store.webhooks(task_id).await?.into_iter().find(|webhook| webhook.id == id),
            )
        };
        let head = self.engine.head(task_id).await?;
        while let Some(mut webhook) = reload().await?
            && webhook.cursor < head.seq
            && webhook.due.is_some_and(|due| due <= Timestamp::now())
        {
            let stored = StoredConfig::open(&webhook, &self.master_key)?;
            let seq = webhook.cursor + 1;
            let delivered = match self.body(&head, seq, &stored).await? {
                Some(body) => self.post(&stored, &head, seq, body).await,
                None => Ok(()),
            };
            if let Err(cause) = delivered {
                let now = Timestamp::now();
                webhook.due = next_retry_at(*webhook.failing_since.get_or_insert(now), now);
                self.engine.observe(Observation::PushFailed);
                tracing::warn!(
                    task = head.id,
                    config = ?webhook.id,
                    cause,
                    retry = ?webhook.due,
                    "a push notification failed"
                );
                if webhook.due.is_none() {
                    // Retries are exhausted, so skip the undelivered events.
                    webhook.cursor = head.seq;
                    webhook.failing_since = None;
                }
                return Ok(store.save_delivery(webhook).await?);
            }
            webhook.cursor = seq;
            webhook.failing_since = None;
            store.save_delivery(webhook).await?;
        }
        Ok(())
    }

    /// The notification for log entry `seq`, or `None` if there is nothing to send. A 0.3 webhook
    /// gets the whole task at each status change, and nothing for artifact chunks.
    async fn body(
        &self,
        head: &Head,
        seq: u64,
        stored: &StoredConfig,
    ) -> Result<Option<String>, Error> {
        let is_legacy = stored.version == Version::V0_3;
        let event = match self.engine.store().log(&head.id, seq - 1, seq, usize::MAX).await?.pop() {
            Some(Entry::Status { .. }) if is_legacy || seq == 1 => {
                StreamResponse::Task(self.engine.task(head, seq).await?)
            }
            Some(entry) if !is_legacy => entry.into_event(&head.id, &head.context_id),
            _ => return Ok(None),
        };
        let event = if stored.hides_waits { waiting::hide_in_event(event) } else { event };
        Ok(Some(match is_legacy {
            true => v03::write_event(&event, false).to_string(),
            false => json::to_string(&event),
        }))
    }

    async fn post(
        &self,
        stored: &StoredConfig,
        head: &Head,
        seq: u64,
        body: String,
    ) -> Result<(), String> {
        let config = &stored.config;
        // The policy may have been tightened since the webhook was registered.
        check_webhook_url(&self.policy, &config.url)?;
        let http = self
            .http
            .get_or_try_init(async || guarded(self.policy.clone()))
            .await
            .map_err(describe)?;
        let media_type =
            if stored.version == Version::V0_3 { "application/json" } else { A2A_JSON };
        let mut request = http
            .post(&config.url)
            .headers(stored.headers().map_err(|error| error.to_string())?)
            .header(CONTENT_TYPE, media_type);
        for (name, value) in head.trace.iter().flat_map(|trace| trace.headers()) {
            request = request.header(name, value);
        }
        signed_post(
            request,
            &self.keys.ring(),
            None,
            &[&head.id, &config.id, &seq.to_string()],
            body,
        )
        .await
    }
}
