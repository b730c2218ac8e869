//! Fires tasks' timers. The store is the queue; memory holds only the next time.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, Timestamp};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::engine::Engine;
use crate::retry::RETRY_DELAY;
use crate::transition::Command;

const BATCH: usize = 256;
/// Bounds how late a timer is when the wall clock jumps forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

pub(super) async fn run(engine: Arc<Engine>) {
    loop {
        let sleep = fire_due(&engine).await.unwrap_or(RETRY_DELAY);
        let _ = timeout(sleep.min(LONGEST_SLEEP), engine.next_timer.moved_earlier()).await;
    }
}

/// Fires the timers that are due, and returns how long to sleep before the next.
async fn fire_due(engine: &Arc<Engine>) -> Result<Duration, Error> {
    engine.next_timer.clear();
    let timers = engine.store().timers(BATCH).await?;
    let Some(&(first, _)) = timers.first() else { return Ok(LONGEST_SLEEP) };
    engine.next_timer.found(first);
    let now = Timestamp::now();
    let due = timers.iter().filter(|(at, _)| *at <= now);
    for fired in join_all(due.map(|(_, task_id)| engine.apply(task_id, Command::Tick))).await {
        fired?;
    }
    Ok(first.since(now))
}
