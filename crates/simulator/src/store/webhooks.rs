//! [`WebhookStore`] in memory.

use async_trait::async_trait;
use countersign_engine::store::{StoreError, Webhook, WebhookStore};

use super::MemoryStore;

#[async_trait]
impl WebhookStore for MemoryStore {
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError> {
        let id = task_id.to_owned();
        self.read("a read of webhooks", move |tables| tables.webhooks_of(&id).cloned().collect())
            .await
    }

    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError> {
        let read = self.read("a read of webhooks", move |tables| {
            let mut pending: Vec<_> =
                tables.webhooks.values().filter(|webhook| webhook.due.is_some()).collect();
            pending.sort_by_key(|webhook| webhook.due);
            pending.into_iter().take(limit).cloned().collect()
        });
        read.await
    }

    async fn save_delivery(&self, saved: Webhook) -> Result<(), StoreError> {
        let save = self.write("a webhook's progress", move |_, tables| {
            let key = (saved.task_id.clone(), saved.id.clone());
            if let Some(stored) = tables.webhooks.get_mut(&key)
                && stored.sealed == saved.sealed
                && stored.cursor <= saved.cursor
            {
                let is_behind = saved.cursor < tables.tasks[&saved.task_id].head.seq;
                *stored =
                    Webhook { due: is_behind.then(|| saved.due.unwrap_or_default()), ..saved };
            }
        });
        save.await
    }
}
