//! Finding the webhooks that are due, and delivering their events.

use std::sync::Arc;

use countersign_engine::store::Webhook;
use countersign_engine::{Engine, Entry, Head, Job, Observation};
use countersign_protocol::{Error, StreamResponse, Timestamp, Version, json, v03};
use countersign_trust::{MasterKey, WebhookPolicy};

use super::courier::{Courier, Push};
use super::retry::next_retry_at;
use super::stored_config::StoredConfig;
use crate::waiting;

/// Limits how many sockets push delivery holds open.
const MAX_CONCURRENT_DELIVERIES: usize = 512;

pub(crate) struct Outbox {
    pub policy: WebhookPolicy,
    pub master_key: MasterKey,
    engine: Arc<Engine>,
    courier: Arc<dyn Courier>,
}

impl Outbox {
    pub fn start(
        engine: &Arc<Engine>,
        courier: Arc<dyn Courier>,
        master_key: MasterKey,
        policy: WebhookPolicy,
    ) -> Arc<Self> {
        let outbox = Arc::new(Self { policy, master_key, engine: engine.clone(), courier });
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
                Some(body) => {
                    self.courier.deliver(Push { head: &head, seq, body, to: &stored }).await
                }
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
}
