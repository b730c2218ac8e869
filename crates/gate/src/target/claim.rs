//! Keeps two tasks from asking approvers for the same change.

use countersign_engine::gate_api::{HandlerError, IntentLog};
use countersign_engine::store::{Lifetime, RecordWrite};

use super::Change;
use crate::skill::Skill;
use crate::stop::Stop;
use crate::{Gate, Plan};

/// Makes this the one task in its tenant that asks approvers for this change. It is no lock: a
/// different change goes ahead, as does one on newer facts or one that needs no approval.
/// Returns the key of the claim.
pub(crate) async fn claim_change(
    gate: &Gate,
    ledger: &IntentLog<'_>,
    skill: &Skill,
    plan: &Plan,
) -> Result<Option<String>, Stop> {
    if plan.target.is_none() {
        return Ok(None);
    }
    let ours = Change::of(gate, plan);
    let change =
        (&plan.tenant, &ours.call, &plan.setup, plan.shadow, skill.action.preconditions(plan));
    let key = format!(
        "gate/waiting/1/{}",
        countersign_trust::keyed_digest(&gate.storage.key, "waiting", &change)
    );
    loop {
        if let Some(record) = gate.storage.store.record(&key).await? {
            let first: Change = serde_json::from_value(record.value).map_err(HandlerError::from)?;
            return if first.task == ours.task {
                Ok(Some(key))
            } else {
                Err(first.refuse(&ours, "already asks for the same change").into())
            };
        }
        if ledger
            .write(vec![
                RecordWrite::put(&key, &ours).expecting(0).lasting(Lifetime::UntilTaskEnds),
            ])
            .await?
        {
            return Ok(Some(key));
        }
    }
}
