//! Opening a store that has been put back from a backup. A plan that waits in it may have run since.

use std::sync::Arc;

use countersign_engine::store::{RecordWrite, Store, StoreError};
use countersign_engine::transition::{self, Command};
use countersign_engine::{Engine, HandlerError};
use countersign_protocol::Timestamp;

use crate::Gate;
use crate::case::Case;
use crate::ending::Ending;
use crate::payload::Payload;
use crate::target::Target;

const MARK: &str = "gate/restored/1";
const BATCH: usize = 256;

/// Has the next gate that serves this store end its open tasks first.
pub async fn mark(store: &dyn Store) -> Result<(), StoreError> {
    store.write_records(&[RecordWrite::put(MARK, &Timestamp::now())], &[]).await
}

pub async fn is_marked(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(store.record(MARK).await?.is_some())
}

/// Ends a marked store's open tasks, before anything can resume or approve one. The mark goes last.
pub async fn settle(gate: &Arc<Gate>) -> Result<(), HandlerError> {
    let store = &*gate.storage.store;
    if !is_marked(store).await? {
        return Ok(());
    }
    let engine = Engine::dormant(gate.agent().into(), gate.storage.clone());
    let mut ended = 0;
    while let open = store.open_tasks(BATCH).await?
        && !open.is_empty()
    {
        for task_id in &open {
            if let Some(replica) = store.replica() {
                replica.renew().await?;
            }
            abandon(gate, &engine, task_id).await?;
        }
        ended += open.len();
    }
    tracing::warn!(
        ended,
        "this store is from a backup, so its open tasks have ended as OUTCOME_UNKNOWN"
    );
    Ok(store.write_records(&[RecordWrite::delete(MARK)], &[]).await?)
}

async fn abandon(gate: &Gate, engine: &Arc<Engine>, task_id: &str) -> Result<(), HandlerError> {
    let ending =
        Ending::unknown("The gate's store was put back from a backup, in which this task was open");
    let mut doubt = Vec::new();
    if let Some(case) = Case::from_saved(&engine.head(task_id).await?.saved)?
        && let Ok(plan) = Payload::load(&*gate.storage.store, &case).await?.exact(gate)
        && let Some(skill) = gate.skills.get(&plan.skill)
    {
        let target = Target::read(gate, skill, &plan, case.spellings.as_ref()).await?;
        doubt = target.unlock(gate, &plan, Some(&ending), Timestamp::now());
    }
    let command = Command::Abandon { message: ending.message(&gate.secrets) };
    let ended = engine.update(task_id, |draft, now| {
        draft.records.extend(doubt.clone());
        transition::apply(draft, &command, now)
    });
    Ok(ended.await.map(drop)?)
}
