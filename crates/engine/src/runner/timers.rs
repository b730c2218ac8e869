//! Fires the timers that heads carry. The store is the queue; memory holds only the next time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use countersign_protocol::{Error, Timestamp};
use futures_util::future::join_all;
use tokio::sync::Notify;

use super::{Engine, RETRY};
use crate::transition::Command;

const BATCH: usize = 256;
/// Bounds how late a timer is when the wall clock jumps forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Timers {
    next: AtomicI64,
    earlier: Notify,
}

impl Timers {
    pub fn set(&self, at: Timestamp) {
        if at.as_millis() < self.next.fetch_min(at.as_millis(), SeqCst) {
            self.earlier.notify_one();
        }
    }
}

pub(super) async fn run(engine: Arc<Engine>) {
    loop {
        let sleep = fire_due(&engine).await.unwrap_or(RETRY);
        let _ =
            tokio::time::timeout(sleep.min(LONGEST_SLEEP), engine.timers.earlier.notified()).await;
    }
}

/// Returns how long there is nothing to do.
async fn fire_due(engine: &Arc<Engine>) -> Result<Duration, Error> {
    engine.timers.next.store(i64::MAX, SeqCst);
    let timers = engine.store.timers(BATCH).await?;
    let Some(&(first, _)) = timers.first() else { return Ok(LONGEST_SLEEP) };
    engine.timers.next.fetch_min(first.as_millis(), SeqCst);
    let now = Timestamp::now();
    let due = timers.iter().filter(|(at, _)| *at <= now);
    for fired in join_all(due.map(|(_, task_id)| engine.apply(task_id, Command::Tick))).await {
        fired?;
    }
    Ok(first.since(now))
}
