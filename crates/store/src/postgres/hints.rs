//! Telling other replicas of commits.
//!
//! That is done after the commit, since PostgreSQL has every transaction that notifies take one
//! lock until it is on disk. A hint that is lost only delays a reader until its replica next polls.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::pool::Pool;

/// So many ids and versions fit in a notification's 8,000 bytes.
const MAX_HINTS: usize = 100;

pub(super) struct Hints(mpsc::UnboundedSender<String>);

impl Hints {
    pub fn start(pool: Arc<Pool>, replica_id: i64) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut hints = Vec::new();
            while queued.recv_many(&mut hints, MAX_HINTS).await > 0 {
                let sql = "SELECT pg_notify('countersign', $1)
                           FROM set_config('synchronous_commit', 'off', true)";
                let text = format!("{replica_id} {}", std::mem::take(&mut hints).join(" "));
                if pool.query(sql, &[&text]).await.is_err() {
                    while queued.try_recv().is_ok() {}
                }
            }
        });
        Self(queue)
    }

    pub fn committed(&self, task_id: &str, version: i64) {
        // Nobody can be waiting on a new task.
        if version > 1 {
            let _ = self.0.send(format!("{task_id} {version}"));
        }
    }
}
