//! Makes sure that every running turn has an attempt on some replica.
//!
//! One sweep of the store covers crashes, drains and commits whose response was lost: a running
//! turn that nobody is attempting is resumed under a new epoch.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Error;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::attempt_registry::AttemptGuard;
use super::engine::Engine;
use crate::crashes::PROBATION;
use crate::retry::RETRY_DELAY;
use crate::store::UnownedTurn;
use crate::transition::{self, Command};
use crate::{Head, Observation, reason};

const RESUMES_AT_ONCE: usize = 256;
/// The least time between sweeps, so that a turn which is handed over repeatedly does not spin.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// Sweeps periodically, and whenever this process hands a turn over.
pub(super) async fn run(engine: Arc<Engine>) {
    loop {
        let pause = match (sweep(&engine).await, engine.store().replica()) {
            (_, Some(replica)) => replica.heartbeat_interval(),
            (Ok(true), None) => Duration::MAX,
            (_, None) => RETRY_DELAY,
        };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(pause, engine.attempts.next_hand_over()).await;
    }
}

/// Recovers each running turn that has no attempt. Returns true if no turn was running at all.
///
/// Otherwise another sweep must follow, because a turn that was skipped here can lose its attempt
/// with no notification, as when another commit of its task holds a guard for a moment.
async fn sweep(engine: &Arc<Engine>) -> Result<bool, Error> {
    let mut no_longer_running = engine.attempts.handed_over();
    let mut turns = engine.store().unowned_turns().await?;
    for turn in &turns {
        no_longer_running.remove(&*turn.task_id);
    }
    engine.attempts.forget_handed_over(&no_longer_running);
    let is_idle = turns.is_empty();
    turns.retain(|turn| !engine.attempts.is_registered(&turn.task_id));
    let results: Vec<_> = stream::iter(turns)
        .map(|turn| recover(engine, turn))
        .buffer_unordered(RESUMES_AT_ONCE)
        .collect()
        .await;
    results.into_iter().collect::<Result<(), _>>().map(|()| is_idle)
}

async fn recover(engine: &Arc<Engine>, turn: UnownedTurn) -> Result<(), Error> {
    if engine.is_draining() {
        return release(engine, &turn).await;
    }
    if engine.attempts.is_handed_over(&turn.task_id) {
        return resume(engine, &turn, true).await;
    }
    let run = engine.head(&turn.task_id).await?.run;
    match run.and_then(|run| run.crashes.at_resume().backoff()) {
        Some((pause, slots)) => {
            let guard = engine.attempts.register(&turn.task_id);
            engine.spawn(resume_on_probation(engine.clone(), guard, turn, pause, slots));
            Ok(())
        }
        None => resume(engine, &turn, false).await,
    }
}

/// Resumes a turn that may have crashed the last process. It waits for `pause` first, and holds
/// `slots` until the turn has passed its probation.
async fn resume_on_probation(
    engine: Arc<Engine>,
    guard: AttemptGuard,
    turn: UnownedTurn,
    pause: Duration,
    slots: u32,
) {
    tracing::warn!(task = turn.task_id, ?pause, "a turn has been cut off again; it resumes later");
    sleep(pause).await;
    let _slots = engine.probation_slots.acquire_many(slots).await;
    if engine.is_draining() || resume(&engine, &turn, false).await.is_err() {
        return;
    }
    guard.disarm();
    let has_passed =
        |head: &Head| head.run.as_ref().is_none_or(|run| !run.crashes.is_on_probation());
    let _ = timeout(PROBATION * 2, engine.head_when(&turn.task_id, has_passed)).await;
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
        engine.observe(Observation::TurnResumed);
        tracing::info!(task = turn.task_id, "resuming a turn that was cut off");
    } else if head.status.reason() == Some(reason::CRASH_LOOP) {
        tracing::error!(
            task = turn.task_id,
            "the process kept dying in this task, which has been failed"
        );
    }
    Ok(())
}

/// Leaves a turn to another replica or to the next start. If this process gave its attempt up, that
/// is stored first, so that whoever resumes the turn does not count a crash.
async fn release(engine: &Arc<Engine>, turn: &UnownedTurn) -> Result<(), Error> {
    if engine.attempts.is_handed_over(&turn.task_id) {
        engine.apply(&turn.task_id, Command::HandOver { epoch: turn.epoch }).await?;
    }
    if let Some(replica) = engine.store().replica() {
        replica.disown(turn).await?;
    }
    Ok(())
}

/// Releases the turns whose attempts a halt has dropped.
pub(super) async fn release_all(engine: &Arc<Engine>) -> Result<(), Error> {
    if engine.attempts.handed_over().is_empty() {
        return Ok(());
    }
    let turns = engine.store().unowned_turns().await?;
    try_join_all(turns.iter().map(|turn| release(engine, turn))).await.map(drop)
}
