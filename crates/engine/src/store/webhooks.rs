//! Webhooks, and how far each has got with delivering its task's events.

use async_trait::async_trait;
use countersign_protocol::Timestamp;

use super::StoreError;

/// Reads webhooks and saves their progress. A task's commit adds and removes them, with
/// [`WebhookChange`].
#[async_trait]
pub trait WebhookStore: Send + Sync {
    /// A task's webhooks, in the order of their ids.
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError>;

    /// The webhooks that have events to deliver, earliest due first.
    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError>;

    /// Stores a webhook's progress, and clears its due time if it has reached the end of the log.
    ///
    /// Does nothing if the webhook has been removed or replaced, or its stored cursor is ahead.
    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum WebhookChange {
    /// Adds a webhook, whose first event is the one after `cursor`. If it replaces one with the
    /// same id, the old cursor is kept, so that correcting a credential loses no events.
    Put {
        id: String,
        sealed: String,
        cursor: u64,
    },
    Remove {
        id: String,
    },
}

/// A webhook and its cursor over a task's log. The log itself serves as the outbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub task_id: String,
    pub id: String,
    /// The config, sealed with the master key.
    pub sealed: String,
    /// The last entry that needs no more attempts.
    pub cursor: u64,
    /// When to try next. Unset while there is nothing to deliver.
    pub due: Option<Timestamp>,
    /// When the current series of failed deliveries began.
    pub failing_since: Option<Timestamp>,
}
