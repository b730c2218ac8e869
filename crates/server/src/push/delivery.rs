//! Delivering one webhook's events.

use countersign_engine::{Entry, Head, Observation};
use countersign_protocol::{A2A_JSON, Error, StreamResponse, Timestamp, Version, json, v03};
use countersign_trust::http::{describe, guarded};
use http::header::CONTENT_TYPE;

use super::signed::signed_post;
use super::{Outbox, Subscription, retry};

impl Outbox {
    /// Delivers until the webhook has caught up, fails, or is deleted. An error is the store's.
    pub(super) async fn drain(&self, task_id: &str, id: &str) -> Result<(), Error> {
        let store = self.engine.store();
        // Another replica may have got further with it, or replaced it.
        let stored = async || {
            Ok::<_, Error>(store.webhooks(task_id).await?.into_iter().find(|it| it.id == id))
        };
        let head = self.engine.head(task_id).await?;
        while let Some(mut webhook) = stored().await?
            && webhook.cursor < head.seq
            && webhook.due.is_some_and(|due| due <= Timestamp::now())
        {
            let subscription = Subscription::open(&webhook, &self.key)?;
            let seq = webhook.cursor + 1;
            let delivered = match self.body(&head, seq, subscription.version).await? {
                Some(body) => self.post(&subscription, &head, seq, body).await,
                None => Ok(()),
            };
            if let Err(cause) = delivered {
                let now = Timestamp::now();
                webhook.due = retry::next_attempt(*webhook.failing_since.get_or_insert(now), now);
                self.engine.observe(Observation::PushFailed);
                tracing::warn!(task = head.id, config = ?webhook.id, cause, retry = ?webhook.due, "a push notification failed");
                if webhook.due.is_none() {
                    (webhook.cursor, webhook.failing_since) = (head.seq, None);
                }
                return Ok(store.save_delivery(webhook).await?);
            }
            (webhook.cursor, webhook.failing_since) = (seq, None);
            store.save_delivery(webhook).await?;
        }
        Ok(())
    }

    /// A 0.3 webhook gets the whole task at each status, and nothing for the chunks between.
    async fn body(&self, head: &Head, seq: u64, version: Version) -> Result<Option<String>, Error> {
        let snapshot = async || self.engine.task(head, seq).await.map(StreamResponse::Task);
        let entry = self.engine.store().log(&head.id, seq - 1, seq, usize::MAX).await?.pop();
        Ok(match (entry, version) {
            (Some(Entry::Status { .. }), Version::V0_3) => {
                Some(v03::write_event(&snapshot().await?, false).to_string())
            }
            (None, _) | (_, Version::V0_3) => None,
            _ if seq == 1 => Some(json::to_string(&snapshot().await?)),
            (Some(entry), _) => {
                Some(json::to_string(&entry.into_event(&head.id, &head.context_id)))
            }
        })
    }

    async fn post(
        &self,
        subscription: &Subscription,
        head: &Head,
        seq: u64,
        body: String,
    ) -> Result<(), String> {
        let config = &subscription.config;
        // The policy may have been tightened since the webhook was registered.
        countersign_trust::check_webhook_url(&self.policy, &config.url)?;
        let http = self
            .http
            .get_or_try_init(async || guarded(self.policy.clone()))
            .await
            .map_err(describe)?;
        let media_type =
            if subscription.version == Version::V0_3 { "application/json" } else { A2A_JSON };
        let mut request = http
            .post(&config.url)
            .headers(subscription.headers().map_err(|error| error.to_string())?)
            .header(CONTENT_TYPE, media_type);
        for (name, value) in head.trace.iter().flat_map(|trace| trace.headers()) {
            request = request.header(name, value);
        }
        signed_post(request, &self.keys.ring(), &[&head.id, &config.id, &seq.to_string()], body)
            .await
    }
}
