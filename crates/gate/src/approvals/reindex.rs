//! Rebuilding the index of waiting requests, `records/inbox.rs`, after the rules have changed.

use countersign_engine::gate_api::store::{RecordWrite, StoreError};
use countersign_protocol::Error;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::service::Approvals;
use crate::records::inbox;
use crate::request::reconsider::reconsider;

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
        self.reconsider_all().await?;
        *has_reindexed = true;
        match store.write_records(&writes, &[]).await {
            Err(StoreError::RecordChanged) => Ok(()),
            written => Ok(written?),
        }
    }

    /// Brings every waiting task up to date, with its entries in the index.
    pub(crate) async fn reconsider_all(&self) -> Result<(), Error> {
        let open = stream::iter(self.gate.store().open_tasks(i64::MAX as usize).await?).map(Ok);
        let one =
            async |task_id: String| reconsider(&self.gate, &self.tasks, &task_id).await.map(drop);
        open.try_for_each_concurrent(TASKS_AT_ONCE, one).await
    }
}
