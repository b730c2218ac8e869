//! Working through what the store says is due. Each piece has one attempt under way, on one replica.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, Timestamp};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Engine;
use crate::store::StoreError;

/// How soon work that another replica has is looked at again.
pub const CLAIM_RETRY: Duration = Duration::from_millis(250);
pub(super) const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// One piece of work, which has not begun.
pub struct Job<F> {
    pub name: String,
    pub due: Timestamp,
    pub attempt: F,
}

impl Engine {
    /// Runs until it is dropped. `earliest` gives up to so many pieces, and `wake` says that there
    /// may be new ones.
    pub async fn run_due_jobs<Read, Attempt>(
        self: &Arc<Self>,
        max_under_way: usize,
        wake: &Notify,
        earliest: impl Fn(usize) -> Read,
    ) where
        Read: Future<Output = Result<Vec<Job<Attempt>>, StoreError>>,
        Attempt: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (mut attempts, mut under_way) = (JoinSet::new(), HashSet::new());
        loop {
            let pieces = earliest(max_under_way + 1).await;
            let now = Timestamp::now();
            let mut pause = if pieces.is_ok() { LONGEST_SLEEP } else { AFTER_FAILURE };
            for Job { name, due, attempt } in pieces.unwrap_or_default() {
                if now < due {
                    pause = pause.min(due.since(now));
                } else if under_way.len() < max_under_way && under_way.insert(name.clone()) {
                    attempts.spawn(self.clone().try_piece(name, attempt));
                }
            }
            // A piece leaves the set only here, so the next read is sure to see its progress.
            tokio::select! {
                () = wake.notified() => {}
                () = sleep(pause) => {}
                Some(Ok(name)) = attempts.join_next() => drop(under_way.remove(&name)),
            }
            while let Some(Ok(name)) = attempts.try_join_next() {
                under_way.remove(&name);
            }
        }
    }

    /// Gives the name back even after a panic, or the piece would never be tried again.
    async fn try_piece(
        self: Arc<Self>,
        name: String,
        attempt: impl Future<Output = Result<(), Error>>,
    ) -> String {
        match self.exclusively(&name, AssertUnwindSafe(attempt).catch_unwind()).await {
            Ok(Some(Ok(Ok(())))) => {}
            Ok(None) => sleep(CLAIM_RETRY).await,
            _ => sleep(AFTER_FAILURE).await,
        }
        name
    }
}
