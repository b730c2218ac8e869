//! Keeps two tasks in a tenant from asking approvers for the same change.
//!
//! A reservation is no lock. A different change goes ahead, and so does the same change on newer
//! facts, or one that needs no approval.

use countersign_engine::gate_api::store::{Lifetime, OpenStore, RecordWrite};
use countersign_engine::gate_api::{HandlerError, IntentLog};
use countersign_trust::keyed_digest;
use serde_json::Value;

use super::history::TargetChange;
use crate::model::{Ending, Plan};

/// Reserves the plan's change until its task ends, and returns the record's key. If another task
/// has reserved it, this returns the DUPLICATE_REQUEST ending.
pub async fn reserve(
    storage: &OpenStore,
    log: &IntentLog<'_>,
    plan: &Plan,
    preconditions: &Value,
) -> Result<Result<String, Ending>, HandlerError> {
    let ours = TargetChange::of(&storage.key, plan);
    let change = (&plan.tenant, &ours.call, &plan.setup, plan.shadow, preconditions);
    let key = format!("gate/waiting/1/{}", keyed_digest(&storage.key, "waiting", &change));
    loop {
        if let Some(record) = storage.store.record(&key).await? {
            let first: TargetChange = serde_json::from_value(record.value)?;
            return Ok(if first.task == ours.task {
                Ok(key)
            } else {
                Err(first.refuse(&ours, "already asks for the same change"))
            });
        }
        let write = RecordWrite::put(&key, &ours).expecting(0).lasting(Lifetime::UntilTaskEnds);
        if log.write(vec![write]).await? {
            return Ok(Ok(key));
        }
    }
}
