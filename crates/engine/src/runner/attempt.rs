//! One attempt at one turn: the handler, beside the loop that commits what it reports.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::keeper::Duty;
use super::scribe::{QUEUE, Request, Scribe, Sender};
use super::{Engine, pause_after};
use crate::crashes::PROBATION;
use crate::store::{StoreError, Write};
use crate::transition::Report;
use crate::{Entry, Head, Outcome, Received, Turn, TurnError, reason};

/// How long a stopped handler has to clean up.
const CLEAN_UP: Duration = Duration::from_secs(5);

/// Runs the turn that a commit has just begun.
pub(super) fn start(engine: &Arc<Engine>, head: Head, duty: Duty) {
    spawn(engine, Box::new(Write { head, ..Write::default() }), None, duty);
}

/// Runs the first turn of a task that is not on disk yet.
pub(super) fn start_first(engine: &Arc<Engine>, opening: Box<Write>, sender: Sender) {
    let duty = Duty::take(engine, &opening.head.id);
    spawn(engine, opening, Some(sender), duty);
}

fn spawn(engine: &Arc<Engine>, base: Box<Write>, sender: Option<Sender>, duty: Duty) {
    let span = crate::task_span!("turn", base.head);
    // Boxed, or each wrapper around it would copy it.
    let attempt = Box::pin(run(Scribe::new(engine.clone(), base, sender), duty));
    engine.spawn(engine.turns.track_future(attempt).instrument(span));
}

async fn run(mut scribe: Scribe, duty: Duty) {
    let Scribe { engine, base, .. } = &scribe;
    let unsealed = message(engine, base).await.unsealed(engine.key());
    let unreadable = unsealed.as_ref().err().cloned();
    let (requests, inbox) = mpsc::channel(QUEUE);
    let stopped = CancellationToken::new();
    let turn = Turn::new(
        engine.clone(),
        base.head.clone(),
        unsealed.unwrap_or_default(),
        requests.clone(),
        stopped.clone(),
    );
    let handler = engine.agent.handler.clone();
    let handle = async {
        let run = async {
            unreadable.map_or(Ok(()), Err)?;
            handler(turn.clone()).await
        };
        let outcome = match AssertUnwindSafe(run).catch_unwind().await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) if stopped.is_cancelled() => return,
            Ok(Err(error))
                if error.is::<HandOver>()
                    || error.downcast_ref().is_some_and(StoreError::is_outage) =>
            {
                tracing::info!(%error, "the turn will run again");
                return drop(requests.send(Request::give_up()).await);
            }
            Ok(Err(error)) => outcome_of(&*error, turn.0.head.saved.clone()),
            Err(_) => Outcome::broken(&"it panicked"),
        };
        let outcome = match turn.inspect(&outcome).await {
            Ok(()) => outcome,
            Err(why) => Outcome::withheld(&why.to_string()),
        };
        let _ = requests.send(Request::finish(outcome)).await;
    };
    let probation = async {
        if turn.0.head.run.as_ref().is_some_and(|run| run.crashes.is_on_probation()) {
            sleep(PROBATION).await;
            let _ = requests.send(Request::new(Report::PassedProbation)).await;
        }
        std::future::pending().await
    };
    let handle = async {
        tokio::select! {
            biased;
            () = handle => {}
            () = probation => {}
            () = stopped.cancelled().then(|()| sleep(CLEAN_UP)) => {}
        }
    };
    let commit = async {
        match scribe.commit_reports(inbox).await {
            Ok(()) => duty.discharge(),
            Err(HandOver) => drop(duty),
        }
        stopped.cancel();
    };
    tokio::join!(biased; handle, commit);
}

/// An attempt stops where it stands, as in a crash, and its turn runs again here or elsewhere.
#[derive(Debug, thiserror::Error)]
#[error("the attempt has been given up")]
pub struct HandOver;

/// The message that the turn answers.
async fn message(engine: &Engine, base: &Write) -> Arc<Received> {
    let Head { id, message_seq: seq, .. } = &base.head;
    let mut entry = base.entries.first().cloned();
    loop {
        if let Some(Entry::Status { received: Some(received), .. }) = entry {
            return received;
        }
        match engine.store.log(id, seq - 1, *seq, usize::MAX).await {
            Ok(mut entries) if !entries.is_empty() => entry = entries.pop(),
            failed => {
                pause_after(
                    &failed.err().unwrap_or(StoreError::Failed("the log is cut short".into())),
                )
                .await
            }
        }
    }
}

fn outcome_of(error: &(dyn std::error::Error + 'static), saved: Value) -> Outcome {
    match error.downcast_ref() {
        Some(TurnError::InvalidInput(problem)) => {
            Outcome::need_input(format!("The input could not be read: {problem}"), saved)
                .with_reason(reason::INVALID_INPUT)
        }
        Some(TurnError::OutcomeUnknown(name)) => {
            let text = format!(
                "The agent started {name:?} and was cut off, so it may or may not have happened. It was not run again."
            );
            Outcome::fail(text).with_reason(reason::OUTCOME_UNKNOWN)
        }
        Some(TurnError::ArtifactRefused(why)) => Outcome::withheld(why),
        _ => Outcome::broken(&error),
    }
}
