//! Rebuilding the index of waiting requests, `records/inbox.rs`, after the rules have changed.

use countersign_engine::gate_api::store::{RecordWrite, StoreError};
use countersign_protocol::{Error, TaskState, json};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::service::Approvals;
use crate::evidence::audit::TaskChain;
use crate::records::{self, inbox};
use crate::request::vote::TodaysSeats;

const TASKS_AT_ONCE: usize = 8;

impl Approvals {
    /// Waits until the index follows the rules in force. If it cannot be written, it stays as it
    /// is.
    pub(crate) async fn reindex_if_needed(&self) {
        if let Err(error) = self.try_reindex().await {
            tracing::warn!(%error, "the inbox may lack some requests");
        }
    }

    /// A process always rebuilds the index once, because the skills, supervisors and providers may
    /// have changed with its start, and a marker does not cover those.
    async fn try_reindex(&self) -> Result<(), Error> {
        let mut has_reindexed = self.gate.has_reindexed.lock().await;
        let store = self.gate.store();
        let ours = inbox::marker(&self.gate.rules().version);
        let markers = inbox::marker_keys(store).await?;
        if *has_reindexed && markers == [&*ours.key] {
            return Ok(());
        }
        // Other markers are deleted only if they are unchanged. One that a replica writes during
        // the rebuild therefore stays, and causes another rebuild.
        let mut writes = vec![ours.clone()];
        for key in markers.into_iter().filter(|key| *key != ours.key) {
            let version = store.record(&key).await?.map_or(0, |record| record.version);
            writes.push(RecordWrite::delete(key).expecting(version));
        }
        let open = stream::iter(store.open_tasks(i64::MAX as usize).await?).map(Ok);
        open.try_for_each_concurrent(TASKS_AT_ONCE, |task_id| self.reindex_task(task_id)).await?;
        *has_reindexed = true;
        match store.write_records(&writes, &[]).await {
            Err(StoreError::RecordChanged) => Ok(()),
            written => Ok(written?),
        }
    }

    async fn reindex_task(&self, task_id: String) -> Result<(), Error> {
        let Some(seats) = TodaysSeats::read(&self.gate, &task_id).await? else { return Ok(()) };
        let updated = self.tasks.update(&task_id, |draft, _| {
            if draft.head.state() != TaskState::AuthRequired {
                return Ok(());
            }
            let Some(mut case) = records::case::from_saved(&draft.head.saved)? else {
                return Ok(());
            };
            let mut chain = TaskChain::of(&draft.head)?;
            seats.put_in(&mut case);
            inbox::update(&self.gate.rules().roster, draft, Some(&case), &mut chain.inbox);
            draft.head.saved = records::case::to_saved(&case);
            draft.head.note = json::to_value(&chain);
            Ok::<_, Error>(())
        });
        updated.await.map(drop)
    }
}
