//! Keeps a turn that commits without pause from starving a cancel, or any other command.
//!
//! A command reads the head and then commits, so it loses every race against a turn whose next
//! commit is always on its way. After a few losses it leaves a record, which works from any replica.
//! A busy turn looks for that record now and then, and waits for the command to land.

use std::time::{Duration, Instant};

use countersign_protocol::Timestamp;
use tokio::time::timeout;

use super::Engine;
use super::hub::Watch;
use crate::Head;
use crate::store::RecordWrite;

/// How many races a command loses before it asks, and how many commits a turn makes between looks.
pub(super) const RACES: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// How long a turn waits for a command whose process may have died.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

fn key(task_id: &str) -> String {
    format!("engine/right-of-way/1/{task_id}")
}

/// A failure here only costs the command another race.
pub(super) async fn ask(engine: &Engine, task_id: &str) {
    let request = RecordWrite::put(key(task_id), &()).due(Timestamp::now() + LONGEST_WAIT * 2);
    let _ = engine.store.write_records(&[request], &[]).await;
}

pub(super) async fn release(engine: &Engine, task_id: &str) {
    let _ = engine.store.write_records(&[RecordWrite::delete(key(task_id))], &[]).await;
}

/// An attempt's commits since it last looked.
pub(super) struct Streak {
    commits: u32,
    since: Instant,
}

impl Streak {
    pub fn new() -> Self {
        Self { commits: 0, since: Instant::now() }
    }

    /// Call this before each commit.
    pub async fn give_way(&mut self, engine: &Engine, head: &Head, watch: &mut Watch) {
        self.commits += 1;
        if self.commits <= RACES || self.since.elapsed() < BETWEEN_LOOKS {
            return;
        }
        if let Ok(Some(_)) = engine.store.record(&key(&head.id)).await {
            let landed = async { while watch.changed().await <= head.version {} };
            if timeout(LONGEST_WAIT, landed).await.is_err() {
                release(engine, &head.id).await;
            }
        }
        *self = Self::new();
    }
}
