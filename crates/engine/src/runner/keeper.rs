//! Sees to it that every running turn has an attempt somewhere, and that waiters hear of other
//! replicas' commits.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use countersign_protocol::Error;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Engine, RETRY};
use crate::store::CutOff;
use crate::transition::Command;

const RESUMES_AT_ONCE: usize = 256;
/// Keeps a turn that is given up again and again from spinning.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// The turns that this process answers for.
#[derive(Default)]
pub(super) struct Attempts {
    by_task: Mutex<HashMap<Arc<str>, usize>>,
    given_up: Notify,
}

/// Taken before the commit that begins a turn. If it is dropped before [`Duty::discharge`], the
/// keeper reads the store to find out whether there is a turn to resume.
pub(super) struct Duty {
    engine: Arc<Engine>,
    task_id: Arc<str>,
    is_discharged: bool,
}

impl Duty {
    pub fn take(engine: &Arc<Engine>, task_id: &str) -> Self {
        let task_id: Arc<str> = task_id.into();
        *engine.attempts.by_task.lock().entry(task_id.clone()).or_default() += 1;
        Self { engine: engine.clone(), task_id, is_discharged: false }
    }

    /// The store is known to hold no turn of ours.
    pub fn discharge(mut self) {
        self.is_discharged = true;
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        let attempts = &self.engine.attempts;
        let mut by_task = attempts.by_task.lock();
        match by_task.get_mut(&self.task_id) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(by_task.remove(&self.task_id)),
        }
        if !self.is_discharged {
            attempts.given_up.notify_one();
        }
    }
}

pub(super) fn start(engine: &Arc<Engine>) {
    engine.spawn(keep_turns(engine.clone()));
    if engine.store.replica().is_some() {
        engine.spawn(keep_lease(engine.clone()));
        engine.spawn(listen(engine.clone()));
        engine.spawn(poll(engine.clone()));
    }
}

async fn keep_turns(engine: Arc<Engine>) {
    loop {
        let pause = match (sweep(&engine).await, engine.store.replica()) {
            (Ok(true), None) => Duration::MAX,
            (_, replica) => replica.map_or(RETRY, |it| it.beat()),
        };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(pause, engine.attempts.given_up.notified()).await;
    }
}

/// Says whether no turn is running at all. One that is passed over here may be given up unnoticed,
/// as when another commit of its task holds a duty for a moment.
async fn sweep(engine: &Arc<Engine>) -> Result<bool, Error> {
    let mut turns = engine.store.cut_off().await?;
    let is_quiet = turns.is_empty();
    turns.retain(|it| !engine.attempts.by_task.lock().contains_key(&*it.task_id));
    let results: Vec<_> = stream::iter(turns)
        .map(|turn| resume(engine, turn))
        .buffer_unordered(RESUMES_AT_ONCE)
        .collect()
        .await;
    results.into_iter().collect::<Result<(), _>>().map(|()| is_quiet)
}

async fn resume(engine: &Arc<Engine>, turn: CutOff) -> Result<(), Error> {
    match engine.store.replica() {
        Some(replica) if engine.is_draining() => Ok(replica.disown(&turn).await?),
        None if engine.is_draining() => Ok(()),
        _ => {
            let head = engine.apply(&turn.task_id, Command::Resume { epoch: turn.epoch }).await?;
            if head.is_run_by(turn.epoch + 1) {
                engine.observe(crate::Observation::TurnResumed);
                tracing::info!(task = turn.task_id, "resuming a turn that was cut off");
            }
            Ok(())
        }
    }
}

async fn keep_lease(engine: Arc<Engine>) {
    let Some(replica) = engine.store.replica() else { return };
    loop {
        sleep(replica.beat()).await;
        let renewed = replica.renew().await;
        match (&renewed, engine.is_cut_off.swap(renewed.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::error!(%error, "this replica's lease cannot be renewed")
            }
            (Ok(()), true) => tracing::info!("the store is back"),
            _ => {}
        }
    }
}

async fn listen(engine: Arc<Engine>) {
    let Some(replica) = engine.store.replica() else { return };
    loop {
        let error =
            replica.listen(&|task_id, version| engine.hub.publish(task_id, version, true)).await;
        tracing::debug!(%error, "not hearing of other replicas' commits");
        sleep(RETRY).await;
    }
}

/// Finds the commits that `listen` missed.
async fn poll(engine: Arc<Engine>) {
    let Some(replica) = engine.store.replica() else { return };
    loop {
        sleep(replica.beat()).await;
        let watched = engine.hub.watched();
        if !watched.is_empty() {
            replica
                .versions(&watched)
                .await
                .into_iter()
                .flatten()
                .for_each(|(task_id, version)| engine.hub.publish(&task_id, version, true));
        }
    }
}
