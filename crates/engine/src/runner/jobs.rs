//! Runs background jobs as they fall due. A job runs once at a time, across all replicas.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, Timestamp};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::engine::Engine;
use crate::store::StoreError;

/// How long to wait before trying again to claim a job that another replica holds.
pub const CLAIM_RETRY: Duration = Duration::from_millis(250);
pub(super) const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A job that has not been started. Jobs with the same name never run at once.
pub struct Job<F> {
    pub name: String,
    pub due: Timestamp,
    pub attempt: F,
}

impl Engine {
    /// Runs jobs as they fall due, until this future is dropped.
    ///
    /// `earliest(n)` reads the `n` jobs that are due first. Notify `wake` when there may be new
    /// ones.
    pub async fn run_due_jobs<Read, Attempt>(
        self: &Arc<Self>,
        max_under_way: usize,
        wake: &Notify,
        earliest: impl Fn(usize) -> Read,
    ) where
        Read: Future<Output = Result<Vec<Job<Attempt>>, StoreError>>,
        Attempt: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let mut running = JoinSet::new();
        let mut under_way = HashSet::new();
        loop {
            let jobs = earliest(max_under_way + 1).await;
            let now = Timestamp::now();
            let mut pause = if jobs.is_ok() { LONGEST_SLEEP } else { AFTER_FAILURE };
            for Job { name, due, attempt } in jobs.unwrap_or_default() {
                if now < due {
                    pause = pause.min(due.since(now));
                } else if under_way.len() < max_under_way && under_way.insert(name.clone()) {
                    running.spawn(self.clone().run_job(name, attempt));
                }
            }
            // A job leaves `under_way` only here, between reads. So a read that began before the
            // job saved its progress cannot start it again.
            tokio::select! {
                biased;
                Some(Ok(name)) = running.join_next() => drop(under_way.remove(&name)),
                () = wake.notified() => {}
                () = sleep(pause) => {}
            }
            while let Some(Ok(name)) = running.try_join_next() {
                under_way.remove(&name);
            }
        }
    }

    /// Runs a job and returns its name. It does so even if the job panics, or the job would stay
    /// under way for ever.
    async fn run_job(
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

    /// Runs `work` under a claim on `name`. `None` if another replica holds that claim.
    pub async fn exclusively<T>(
        &self,
        name: &str,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, StoreError> {
        let Some(replica) = self.store().replica() else { return Ok(Some(work.await)) };
        if !replica.claim(name).await? {
            return Ok(None);
        }
        let done = work.await;
        // A failed release blocks no work: this replica can claim the name again when it is due.
        let _ = replica.release(name).await;
        Ok(Some(done))
    }
}
