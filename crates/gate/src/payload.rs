//! The part of a request that can be large: its plan and its claims.
//!
//! It is written once, and read only by what needs it. A published plan is in the task's log, as its
//! artifact. The rest is in one record beside the task.

use countersign_engine::Entry;
use countersign_engine::store::{Lifetime, RecordWrite, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::{Claims, Gate, Plan, artifacts};

const LOG_PAGE: u64 = 16;

pub(crate) struct Payload {
    /// As the requester sees it.
    pub plan: Plan,
    /// The exact plan, where that differs.
    pub sealed: Option<String>,
    pub claims: Claims,
}

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredPayload {
    pub digest: String,
    /// Unset once it is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<String>,
    pub claims: Claims,
}

pub(crate) fn key(task_id: &str) -> String {
    format!("gate/payload/1/{task_id}")
}

pub(crate) fn seal(gate: &Gate, exact: &Plan) -> String {
    countersign_trust::seal(&gate.storage.key, &purpose(exact), exact)
}

fn purpose(plan: &Plan) -> String {
    format!("plan {} of task {}", plan.number, plan.task_id)
}

impl StoredPayload {
    pub fn into_record(self, task_id: &str) -> RecordWrite {
        RecordWrite::put(key(task_id), &self).lasting(Lifetime::WithTask)
    }
}

impl Payload {
    /// The plan with nothing masked. It is for the policy and the call, and is never shown.
    pub fn exact(&self, gate: &Gate) -> Result<Plan, Ending> {
        let Some(sealed) = &self.sealed else { return Ok(self.plan.clone()) };
        let opened = countersign_trust::unseal(&gate.storage.key, &purpose(&self.plan), sealed);
        opened.map_err(|_| Ending::new(Reason::PlanStale, "The stored plan cannot be opened"))
    }

    /// Fails with [`StoreError::RecordChanged`] if the task has had a newer plan, or has been
    /// erased, since its case was read.
    pub async fn load(store: &dyn Store, case: &Case) -> Result<Self, StoreError> {
        let task_id = &case.outline.task_id;
        let stored = match &case.unstored {
            Some(stored) => Some(StoredPayload::clone(stored)),
            None => {
                store.record(&key(task_id)).await?.map(|it| it.read()).transpose()?.map(|it| it.1)
            }
        };
        let StoredPayload { digest, plan, sealed, claims } = stored
            .filter(|stored| stored.digest == case.digest)
            .ok_or(StoreError::RecordChanged)?;
        let plan = match plan {
            Some(plan) => plan,
            None => published(store, task_id, &digest).await?,
        };
        Ok(Self { plan, sealed, claims })
    }
}

async fn published(store: &dyn Store, task_id: &str, digest: &str) -> Result<Plan, StoreError> {
    for after in (0..).step_by(LOG_PAGE as usize) {
        let entries = store.log(task_id, after, after + LOG_PAGE, usize::MAX).await?;
        let plan = entries.iter().find_map(|entry| match entry {
            Entry::Chunk { artifact, .. } => artifacts::plan_in(artifact, digest),
            Entry::Status { .. } => None,
        });
        match plan {
            Some(plan) => {
                return Plan::deserialize(plan)
                    .map_err(|_| StoreError::Failed("a stored plan cannot be read".into()));
            }
            None if entries.is_empty() => break,
            None => {}
        }
    }
    Err(StoreError::RecordChanged)
}
