//! Changing a task from outside its turn, with optimistic concurrency.

use std::sync::Arc;

use countersign_protocol::{Error, Timestamp};

use super::engine::{Engine, stopping};
use super::{attempt, fairness};
use crate::Head;
use crate::store::{StoreError, TaskWrite};
use crate::transition::{self, Command};

impl Engine {
    /// Applies one command and returns the committed head.
    pub async fn apply(self: &Arc<Self>, task_id: &str, command: Command) -> Result<Head, Error> {
        self.update(task_id, |draft, now| transition::apply(draft, &command, now)).await
    }

    /// Commits what `change` does to the task's current head, and starts a turn if that woke it.
    ///
    /// If another commit gets in first, `change` runs again on the newer head. So of two racing
    /// changes, the later one always sees the earlier.
    pub async fn update<E: From<Error>>(
        self: &Arc<Self>,
        task_id: &str,
        mut change: impl FnMut(&mut TaskWrite, Timestamp) -> Result<(), E>,
    ) -> Result<Head, E> {
        let mut conflicts = 0;
        let updated = loop {
            match self.try_update(task_id, &mut change).await.transpose() {
                Some(updated) => break updated,
                None => conflicts += 1,
            }
            if conflicts >= fairness::MAX_CONFLICTS {
                fairness::request_yield(self.store(), task_id).await;
            }
        };
        if conflicts >= fairness::MAX_CONFLICTS {
            fairness::clear_request(self.store(), task_id).await;
        }
        updated
    }

    /// Reads, changes and commits the head once. `None` if another commit got in first.
    async fn try_update<E: From<Error>>(
        self: &Arc<Self>,
        task_id: &str,
        change: &mut impl FnMut(&mut TaskWrite, Timestamp) -> Result<(), E>,
    ) -> Result<Option<Head>, E> {
        let before = self.head(task_id).await?;
        let mut draft = TaskWrite { head: before.clone(), ..TaskWrite::default() };
        change(&mut draft, Timestamp::now())?;
        if draft.head == before && draft.webhooks.is_empty() {
            return Ok(Some(before));
        }
        let begins_attempt = draft.head.epoch != before.epoch;
        // Spawned, so that a caller who hangs up cannot leave a turn committed but never started.
        let committed = tokio::spawn(self.clone().commit_update(draft, begins_attempt));
        match committed.await.map_err(|_| stopping())? {
            Err(StoreError::HeadChanged) => Ok(None),
            done => Ok(Some(done.map_err(Error::from)?)),
        }
    }

    /// Commits a draft, and starts the attempt that it begins, if any.
    async fn commit_update(
        self: Arc<Self>,
        mut draft: TaskWrite,
        begins_attempt: bool,
    ) -> Result<Head, StoreError> {
        let guard = begins_attempt.then(|| self.attempts.register(&draft.head.id));
        self.prepare(&mut draft)?;
        let committed = self.commit(&draft).await;
        match (guard, &committed) {
            (Some(guard), Ok(())) if !self.is_draining() => {
                attempt::start(&self, draft.head.clone(), guard)
            }
            (Some(guard), Err(StoreError::HeadChanged)) => guard.disarm(),
            _ => {}
        }
        // After an outage, the write has succeeded if the stored head equals ours. But another
        // replica could have written an identical head, so recovery is left to start any turn.
        if committed.as_ref().is_err_and(StoreError::is_outage)
            && let Ok(Some(stored)) = self.store().head(&draft.head.id).await
            && stored == draft.head
        {
            return Ok(draft.head);
        }
        committed.map(|()| draft.head)
    }
}
