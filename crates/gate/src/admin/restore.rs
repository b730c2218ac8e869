//! Opening a store that has been put back from a backup.
//!
//! A plan that waits in the backup may have run since the backup was made. So every open task ends
//! as OUTCOME_UNKNOWN, before anything can resume or approve it. So does every grant, which may
//! have been spent or revoked since.

use std::sync::Arc;

use countersign_engine::gate_api::store::{RecordWrite, Store, StoreError};
use countersign_engine::gate_api::{Command, HandlerError, Tasks, apply};
use countersign_protocol::Timestamp;

use crate::gate::Gate;
use crate::model::Ending;
use crate::records::{self, payload};
use crate::request::end::status_message;

const MARK: &str = "gate/restored/1";
const BATCH: usize = 256;

/// Marks a store as restored, so that the next gate to serve it ends its open tasks first.
pub async fn mark(store: &dyn Store) -> Result<(), StoreError> {
    store.write_records(&[RecordWrite::put(MARK, &Timestamp::now())], &[]).await
}

pub async fn is_marked(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(store.record(MARK).await?.is_some())
}

/// Ends a marked store's open tasks. The mark is removed last, so an interrupted run is resumed.
pub async fn end_open_tasks(gate: &Arc<Gate>) -> Result<(), HandlerError> {
    let store = gate.store();
    if !is_marked(store).await? {
        return Ok(());
    }
    gate.end_grants(None, |_| Some("the store was put back from a backup")).await?;
    let tasks = Tasks::offline(gate.agent(), gate.storage.clone());
    let mut ended = 0;
    while let open = store.open_tasks(BATCH).await?
        && !open.is_empty()
    {
        for task_id in &open {
            if let Some(replica) = store.replica() {
                replica.renew().await?;
            }
            abandon(gate, &tasks, task_id).await?;
        }
        ended += open.len();
    }
    tracing::warn!(
        ended,
        "this store is from a backup, so its open tasks have ended as OUTCOME_UNKNOWN"
    );
    Ok(store.write_records(&[RecordWrite::delete(MARK)], &[]).await?)
}

/// Ends one task, and has later plans for its target warn that its call may have run.
async fn abandon(gate: &Gate, tasks: &Tasks, task_id: &str) -> Result<(), HandlerError> {
    let ending =
        Ending::unknown("The gate's store was put back from a backup, in which this task was open");
    let mut target_writes = Vec::new();
    if let Some(case) = records::case::from_saved(&tasks.head(task_id).await?.saved)?
        && let payload = payload::load(gate.store(), &case).await?
        && let Ok(plan) = payload::exact_plan(&gate.storage.key, &payload)
        && let Some(skill) = gate.skill(&plan.skill)
    {
        let target = gate.read_target(&skill, &plan, case.target_names.as_ref()).await?;
        target_writes = target.unlock(Some(&ending), Timestamp::now());
    }
    let command = Command::Abandon { message: status_message(&ending, &gate.secrets) };
    let ended = tasks.update(task_id, |draft, now| {
        draft.records.extend(target_writes.clone());
        apply(draft, &command, now)
    });
    Ok(ended.await.map(drop)?)
}
