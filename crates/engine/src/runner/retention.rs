//! Removing tasks some time after they have ended.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::time::sleep;

use super::engine::Engine;

/// How many tasks one write removes. It is small, so that other writes do not wait long.
const BATCH: usize = 200;
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Engine {
    /// From now on, removes each task once it has been over for this long.
    pub fn retain_for(self: &Arc<Self>, time: Duration) {
        let engine = self.clone();
        let idle_pause = (time / 4).clamp(BETWEEN_BATCHES, LONGEST_PAUSE);
        self.spawn(async move {
            loop {
                let before = (Timestamp::now() - time).max(Timestamp::default());
                let pause = match engine.store().remove_ended(before, BATCH).await {
                    Ok(BATCH) => BETWEEN_BATCHES,
                    Ok(_) => idle_pause,
                    Err(error) => {
                        tracing::error!(%error, "ended tasks could not be removed");
                        idle_pause
                    }
                };
                sleep(pause).await;
            }
        });
    }
}
