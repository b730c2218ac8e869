//! Keeps a turn that commits without pause from starving a cancel, or any other command.
//!
//! A command reads the head and then commits, so it loses every race against a turn that always has
//! a commit in flight. After a few conflicts, the command asks the turn to yield. The request is a
//! record in the store, so that it works from any replica. A busy turn checks for that record now
//! and then, and if it is there, waits for the command's commit.

use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::time::{Instant, timeout};

use super::watchers::Watch;
use crate::Head;
use crate::store::{RecordStore, RecordWrite};

/// How many conflicts a command has before it asks the turn to yield.
pub(super) const MAX_CONFLICTS: u32 = 3;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a turn waits for a command, whose process may have died.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

fn key(task_id: &str) -> String {
    format!("engine/right-of-way/1/{task_id}")
}

/// Asks a task's turn to yield. A failure is ignored, since it only costs the command another try.
pub(super) async fn request_yield(store: &dyn RecordStore, task_id: &str) {
    let request = RecordWrite::put(key(task_id), &()).due(Timestamp::now() + LONGEST_WAIT * 2);
    let _ = store.write_records(&[request], &[]).await;
}

pub(super) async fn clear_request(store: &dyn RecordStore, task_id: &str) {
    let _ = store.write_records(&[RecordWrite::delete(key(task_id))], &[]).await;
}

/// Limits how often an attempt checks for a request to yield.
pub(super) struct YieldCheck {
    commits_since_check: u32,
    last_check: Instant,
}

impl YieldCheck {
    pub fn new() -> Self {
        Self { commits_since_check: 0, last_check: Instant::now() }
    }

    /// Waits for a starved command to commit, if one has asked. Call this before each commit.
    ///
    /// It reads the store only once the attempt has made enough commits to starve a command, and no
    /// more often than [`CHECK_INTERVAL`].
    pub async fn yield_if_asked(
        &mut self,
        store: &dyn RecordStore,
        head: &Head,
        watch: &mut Watch,
    ) {
        self.commits_since_check += 1;
        if self.commits_since_check <= MAX_CONFLICTS || self.last_check.elapsed() < CHECK_INTERVAL {
            return;
        }
        if let Ok(Some(_)) = store.record(&key(&head.id)).await {
            let committed = async { while watch.changed().await <= head.version {} };
            if timeout(LONGEST_WAIT, committed).await.is_err() {
                clear_request(store, &head.id).await;
            }
        }
        *self = Self::new();
    }
}
