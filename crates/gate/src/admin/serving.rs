//! What a process does to serve a gate, in order. `countersign serve` and the simulator share it.

use std::sync::Arc;
use std::time::Duration;

use countersign_engine::gate_api::HandlerError;
use tokio::time::timeout;

use super::{reconsidering, restore, unanswered, upkeep};
use crate::approvals::Approvals;
use crate::approvals::outbox::{self, Followers};
use crate::gate::Gate;

const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// Audits the start, and ends what must not go on. `config` is the text of the config file.
pub async fn prepare(gate: &Arc<Gate>, config: &str) -> Result<(), HandlerError> {
    gate.audit_start(config, restore::is_marked(gate.store()).await?).await;
    gate.checkpoint().await;
    restore::end_open_tasks(gate).await?;
    Ok(gate.end_lapsed_grants().await?)
}

/// Starts the background work, which ends with the server. `followers` are the configured ones.
pub fn start(approvals: &Approvals, mut followers: Followers) {
    let Approvals { gate, tasks, .. } = approvals;
    followers.extend([unanswered::follower(), reconsidering::follower()]);
    tasks.spawn(upkeep::keep_checkpointing(gate.clone()));
    tasks.spawn(upkeep::keep_indexing(gate.clone()));
    tasks.spawn(upkeep::follow_tools(gate.clone()));
    tasks.spawn(upkeep::run(approvals.clone()));
    tasks.spawn(reconsidering::follow_freezes(approvals.clone()));
    tasks.spawn(outbox::run(approvals.clone(), followers));
}

/// Follows [`Gate::reload`], or with `None` a config file that could not be loaded.
pub async fn after_reload(gate: &Gate, config: Option<&str>) {
    // Before any later reload can bring back what they lacked. The upkeep tries again on an error.
    let _ = timeout(STORE_PATIENCE, gate.end_lapsed_grants()).await;
    if timeout(STORE_PATIENCE, gate.audit_reload(config)).await.is_err() {
        tracing::error!("the store does not answer, so the audit trail may lack this reload");
    }
}
