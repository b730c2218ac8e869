//! Starting an engine, and the three steps of stopping it: drain, halt and leave.

use std::sync::Arc;

use super::engine::Engine;
use super::{recovery, replication, timers};
use crate::Definition;
use crate::store::{OpenStore, StoreError};

impl Engine {
    /// Starts the timers, and resumes every turn that an earlier process left unfinished.
    pub async fn start(agent: Definition, storage: OpenStore) -> Result<Arc<Self>, StoreError> {
        let engine = Self::offline(agent, storage);
        if let Some(replica) = engine.store().replica() {
            replica.renew().await?;
        }
        engine.spawn(recovery::run(engine.clone()));
        replication::start(&engine);
        engine.spawn(timers::run(engine.clone()));
        Ok(engine)
    }

    /// Takes no more messages, begins no more turns, and resolves once no turn is running.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.turns.close();
        self.turns.wait().await;
    }

    /// Drops every running turn at once, as a crash would. The next start resumes them.
    pub fn halt(&self) {
        self.halted.cancel();
        self.background.close();
    }

    /// Waits for a halted engine's work to stop using the store, and then releases its unfinished
    /// turns and its lease to other replicas.
    pub async fn leave(self: &Arc<Self>) {
        self.background.wait().await;
        if let Err(error) = recovery::release_all(self).await {
            tracing::warn!(
                %error,
                "the turns that were still running will count as cut off by a crash"
            );
        }
        if let Some(replica) = self.store().replica()
            && let Err(error) = replica.leave().await
        {
            tracing::warn!(
                %error,
                "other replicas will take over only once this one's lease runs out"
            );
        }
    }
}
