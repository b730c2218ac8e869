//! When the timer loop next has to wake. The timers themselves are in the store.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use countersign_protocol::Timestamp;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct NextTimer {
    millis: AtomicI64,
    moved_earlier: Notify,
}

impl NextTimer {
    /// Notes a timer that has just been committed, and wakes the loop if it is the earliest.
    pub fn schedule(&self, at: Timestamp) {
        if at.as_millis() < self.millis.fetch_min(at.as_millis(), SeqCst) {
            self.moved_earlier.notify_one();
        }
    }

    /// Forgets the time. The loop calls this before it reads the store, so that a timer which is
    /// committed during the read wakes it again.
    pub fn clear(&self) {
        self.millis.store(i64::MAX, SeqCst);
    }

    /// Notes a timer that the loop itself has read, without waking it.
    pub fn found(&self, at: Timestamp) {
        self.millis.fetch_min(at.as_millis(), SeqCst);
    }

    pub async fn moved_earlier(&self) {
        self.moved_earlier.notified().await;
    }
}
