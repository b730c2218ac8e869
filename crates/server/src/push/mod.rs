//! Push delivery. Each webhook is a cursor over its task's log, and has at most one delivery
//! under way, which keeps its events in order and its troubles its own.

mod delivery;
pub(crate) mod retry;
pub(crate) mod signed;
mod subscription;

use std::sync::Arc;

use countersign_engine::store::Webhook;
use countersign_engine::{Engine, Job};
use countersign_trust::{MasterKey, WebhookPolicy};
use tokio::sync::OnceCell;

pub(crate) use self::subscription::Subscription;
use crate::keys::Keys;

/// Bounds the sockets that webhooks hold.
const MAX_UNDER_WAY: usize = 512;

pub(crate) struct Outbox {
    pub policy: WebhookPolicy,
    pub key: MasterKey,
    engine: Arc<Engine>,
    keys: Arc<Keys>,
    /// Made on first use, since loading the system's certificates takes a while.
    http: OnceCell<reqwest::Client>,
}

impl Outbox {
    pub fn start(
        engine: &Arc<Engine>,
        keys: Arc<Keys>,
        key: MasterKey,
        policy: WebhookPolicy,
    ) -> Arc<Self> {
        let outbox =
            Arc::new(Self { policy, key, engine: engine.clone(), keys, http: OnceCell::new() });
        engine.spawn(outbox.clone().run());
        outbox
    }

    async fn run(self: Arc<Self>) {
        let piece = |Webhook { task_id, id, due, .. }| {
            let (outbox, name) = (self.clone(), format!("push/{task_id}/{id}"));
            let attempt = async move { outbox.drain(&task_id, &id).await };
            Job { name, due: due.unwrap_or_default(), attempt }
        };
        let store = self.engine.store();
        let earliest = |limit| async move {
            Ok(store.pending_webhooks(limit).await?.into_iter().map(piece).collect())
        };
        self.engine.run_due_jobs(MAX_UNDER_WAY, self.engine.outbox(), earliest).await;
    }
}
