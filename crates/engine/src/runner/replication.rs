//! The background work of a server that shares its store with other replicas.

use std::sync::Arc;

use tokio::time::sleep;

use super::engine::Engine;
use crate::retry::RETRY_DELAY;

/// Spawns the work, if the store is shared.
pub(super) fn start(engine: &Arc<Engine>) {
    if engine.store().replica().is_some() {
        engine.spawn(renew_lease(engine.clone()));
        engine.spawn(listen_for_commits(engine.clone()));
        engine.spawn(poll_for_commits(engine.clone()));
    }
}

async fn renew_lease(engine: Arc<Engine>) {
    let Some(replica) = engine.store().replica() else { return };
    loop {
        sleep(replica.heartbeat_interval()).await;
        let renewed = replica.renew().await;
        let was_failing = engine.readiness.swap_renewal_failed(renewed.is_err());
        match (renewed, was_failing) {
            (Err(error), false) => {
                tracing::error!(%error, "this replica's lease cannot be renewed")
            }
            (Ok(()), true) => tracing::info!("the store is back"),
            _ => {}
        }
    }
}

/// Wakes a task's watchers when another replica commits to it.
async fn listen_for_commits(engine: Arc<Engine>) {
    let Some(replica) = engine.store().replica() else { return };
    let notify = |task_id: &str, version| engine.watchers.notify(task_id, version, true);
    loop {
        let error = replica.listen(&notify).await;
        tracing::debug!(%error, "not hearing of other replicas' commits");
        sleep(RETRY_DELAY).await;
    }
}

/// Finds the commits that [`listen_for_commits`] missed.
async fn poll_for_commits(engine: Arc<Engine>) {
    let Some(replica) = engine.store().replica() else { return };
    loop {
        sleep(replica.heartbeat_interval()).await;
        let watched = engine.watchers.task_ids();
        if watched.is_empty() {
            continue;
        }
        for (task_id, version) in replica.versions(&watched).await.unwrap_or_default() {
            engine.watchers.notify(&task_id, version, true);
        }
    }
}
