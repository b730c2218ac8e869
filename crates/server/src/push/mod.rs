//! Push delivery. Each webhook is a cursor over its task's log, and has at most one delivery
//! under way, which keeps its events in order and its troubles its own.

mod delivery;
pub(crate) mod retry;
pub(crate) mod signed;
mod subscription;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::Engine;
use countersign_protocol::Timestamp;
use countersign_trust::{MasterKey, WebhookPolicy};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

pub(crate) use self::subscription::Subscription;
use crate::keys::Keys;

/// Bounds the sockets that webhooks hold.
const MAX_UNDER_WAY: usize = 512;
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// How soon work that another replica has is looked at again.
pub const CLAIM_RETRY: Duration = Duration::from_millis(250);
const STORE_RETRY: Duration = Duration::from_secs(1);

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
        let (mut deliveries, mut under_way) = (JoinSet::new(), HashSet::new());
        loop {
            let pending = self.engine.store().pending_webhooks(MAX_UNDER_WAY + 1).await;
            let (now, mut sleep) =
                (Timestamp::now(), if pending.is_ok() { LONGEST_SLEEP } else { STORE_RETRY });
            for webhook in pending.unwrap_or_default() {
                let (name, wait) = (
                    (webhook.task_id.clone(), webhook.id.clone()),
                    webhook.due.unwrap_or(now).since(now),
                );
                if !wait.is_zero() {
                    sleep = sleep.min(wait);
                } else if under_way.len() < MAX_UNDER_WAY && under_way.insert(name.clone()) {
                    let outbox = self.clone();
                    deliveries.spawn(async move {
                        match outbox
                            .engine
                            .alone(
                                &format!("push/{}/{}", name.0, name.1),
                                outbox.drain(&name.0, &name.1),
                            )
                            .await
                        {
                            Ok(Some(Ok(()))) => {}
                            Ok(None) => tokio::time::sleep(CLAIM_RETRY).await,
                            _ => tokio::time::sleep(STORE_RETRY).await,
                        }
                        name
                    });
                }
            }
            // A webhook leaves the set only here, so the next read is sure to see its progress.
            tokio::select! {
                () = self.engine.outbox().notified() => {}
                () = tokio::time::sleep(sleep) => {}
                Some(Ok(name)) = deliveries.join_next() => drop(under_way.remove(&name)),
            }
            while let Some(Ok(name)) = deliveries.try_join_next() {
                under_way.remove(&name);
            }
        }
    }
}
