//! Sees to it that every running turn has an attempt somewhere, and that waiters hear of other
//! replicas' commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use countersign_protocol::Error;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::{Engine, RETRY};
use crate::Head;
use crate::crashes::{PROBATION, PROBATION_SLOTS};
use crate::store::UnownedTurn;
use crate::transition::{self, Command};

const RESUMES_AT_ONCE: usize = 256;
/// Keeps a turn that is given up again and again from spinning.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// The turns that this process answers for.
pub(super) struct Attempts {
    by_task: Mutex<HashMap<Arc<str>, usize>>,
    /// The tasks whose attempt this process has given up, which is no crash.
    handed_over: Mutex<HashSet<Arc<str>>>,
    given_up: Notify,
    probation: Semaphore,
}

impl Attempts {
    pub fn new() -> Self {
        Self {
            by_task: Mutex::default(),
            handed_over: Mutex::default(),
            given_up: Notify::new(),
            probation: Semaphore::new(PROBATION_SLOTS as usize),
        }
    }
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
        if !self.is_discharged {
            attempts.handed_over.lock().insert(self.task_id.clone());
        }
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
    let mut ended = engine.attempts.handed_over.lock().clone();
    let mut turns = engine.store.unowned_turns().await?;
    turns.iter().for_each(|turn| _ = ended.remove(&*turn.task_id));
    engine.attempts.handed_over.lock().retain(|task_id| !ended.contains(task_id));
    let is_quiet = turns.is_empty();
    turns.retain(|it| !engine.attempts.by_task.lock().contains_key(&*it.task_id));
    let results: Vec<_> = stream::iter(turns)
        .map(|turn| take_up(engine, turn))
        .buffer_unordered(RESUMES_AT_ONCE)
        .collect()
        .await;
    results.into_iter().collect::<Result<(), _>>().map(|()| is_quiet)
}

async fn take_up(engine: &Arc<Engine>, turn: UnownedTurn) -> Result<(), Error> {
    if engine.is_draining() {
        return pass_on(engine, &turn).await;
    }
    if engine.attempts.handed_over.lock().contains(&*turn.task_id) {
        return resume(engine, &turn, true).await;
    }
    let run = engine.head(&turn.task_id).await?.run;
    match run.and_then(|run| run.crashes.at_resume().caution()) {
        Some((pause, slots)) => {
            let duty = Duty::take(engine, &turn.task_id);
            engine.spawn(resume_suspect(duty, turn, pause, slots));
            Ok(())
        }
        None => resume(engine, &turn, false).await,
    }
}

/// Resumes a turn that may be what brought the last process down.
async fn resume_suspect(duty: Duty, turn: UnownedTurn, pause: Duration, slots: u32) {
    let engine = duty.engine.clone();
    tracing::warn!(task = turn.task_id, ?pause, "a turn has been cut off again; it resumes later");
    sleep(pause).await;
    let _slots = engine.attempts.probation.acquire_many(slots).await;
    if engine.is_draining() || resume(&engine, &turn, false).await.is_err() {
        return;
    }
    duty.discharge();
    let is_cleared =
        |head: &Head| head.run.as_ref().is_none_or(|run| !run.crashes.is_on_probation());
    let _ = timeout(PROBATION * 2, engine.head_when(&turn.task_id, is_cleared)).await;
}

async fn resume(
    engine: &Arc<Engine>,
    turn: &UnownedTurn,
    is_handed_over: bool,
) -> Result<(), Error> {
    let epoch = turn.epoch;
    let resumed = engine.update(&turn.task_id, |draft, now| {
        if is_handed_over {
            transition::apply(draft, &Command::HandOver { epoch }, now)?;
        }
        transition::apply(draft, &Command::Resume { epoch }, now)
    });
    let head = resumed.await?;
    if head.is_run_by(epoch + 1) {
        engine.observe(crate::Observation::TurnResumed);
        tracing::info!(task = turn.task_id, "resuming a turn that was cut off");
    } else if head.status.reason() == Some(crate::reason::CRASH_LOOP) {
        tracing::error!(
            task = turn.task_id,
            "the process kept dying in this task, which has been failed"
        );
    }
    Ok(())
}

/// Leaves a turn to another replica or to the next start, neither of which must take it for a crash.
async fn pass_on(engine: &Arc<Engine>, turn: &UnownedTurn) -> Result<(), Error> {
    if engine.attempts.handed_over.lock().contains(&*turn.task_id) {
        engine.apply(&turn.task_id, Command::HandOver { epoch: turn.epoch }).await?;
    }
    if let Some(replica) = engine.store.replica() {
        replica.disown(turn).await?;
    }
    Ok(())
}

/// Passes on the turns that a halt has dropped.
pub(super) async fn pass_all_on(engine: &Arc<Engine>) -> Result<(), Error> {
    if engine.attempts.handed_over.lock().is_empty() {
        return Ok(());
    }
    let turns = engine.store.unowned_turns().await?;
    try_join_all(turns.iter().map(|turn| pass_on(engine, turn))).await.map(drop)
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
