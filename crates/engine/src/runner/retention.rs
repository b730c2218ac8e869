//! Removing tasks some time after they have ended.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::time::sleep;

use super::Engine;

/// Small, so that no other write waits long behind it.
const BATCH: usize = 200;
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Engine {
    /// From now on, removes each task once it has been over for this long.
    pub fn retain_for(self: &Arc<Self>, time: Duration) {
        let engine = self.clone();
        self.spawn(async move {
            loop {
                let before = (Timestamp::now() - time).max(Timestamp::default());
                let removed = engine.store.remove_ended(before, BATCH).await;
                let removed = removed.inspect_err(
                    |error| tracing::error!(%error, "ended tasks could not be removed"),
                );
                sleep(if removed == Ok(BATCH) {
                    BETWEEN_BATCHES
                } else {
                    (time / 4).clamp(BETWEEN_BATCHES, LONGEST_PAUSE)
                })
                .await;
            }
        });
    }
}
