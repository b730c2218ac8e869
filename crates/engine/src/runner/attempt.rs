//! One attempt at one turn. It runs the handler, and beside it the [`TaskWriter`] that commits what
//! the handler queues.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use countersign_trust::Inspection;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::accepted::Accepted;
use super::attempt_registry::AttemptGuard;
use super::engine::Engine;
use super::message_locks::MessageGuard;
use super::task_writer::{TaskWriter, WaitingClient};
use crate::crashes::PROBATION;
use crate::retry::wait_to_retry;
use crate::store::{StoreError, TaskWrite};
use crate::transition::TurnCommand;
use crate::turn::TurnContext;
use crate::turn_queue::{QUEUE_CAPACITY, QueuedCommand};
use crate::{Entry, HandOver, Head, Outcome, Received, Turn, TurnError, reason};

/// How long a stopped handler has to clean up.
const CLEAN_UP: Duration = Duration::from_secs(5);

/// Runs the turn that a commit has just begun.
pub(super) fn start(engine: &Arc<Engine>, head: Head, guard: AttemptGuard) {
    let base = Box::new(TaskWrite { head, ..TaskWrite::default() });
    engine.spawn(attempt(engine, base, None, guard));
}

/// Runs the first turn of a task that is not on disk yet, and returns once it is. `None` if the
/// engine halts first.
///
/// Until then the caller polls the attempt, so a turn that ends in its first commit is never
/// spawned.
pub(super) async fn start_first(
    engine: &Arc<Engine>,
    opening: Box<TaskWrite>,
    message: Option<MessageGuard>,
) -> Option<Result<Box<Accepted>, StoreError>> {
    let guard = engine.attempts.register(&opening.head.id);
    let (sender, mut accepted) = oneshot::channel();
    let client = WaitingClient { accepted: sender, _message: message };
    let mut rest = SpawnOnDrop(engine, Some(attempt(engine, opening, Some(client), guard)));
    poll_fn(|context| {
        if let Some(mut attempt) = rest.1.take().filter(|_| !engine.halted.is_cancelled())
            && attempt.poll_unpin(context).is_pending()
        {
            rest.1 = Some(attempt);
        }
        // Only the attempt sends, so there is nothing else to be woken by.
        match accepted.try_recv() {
            Err(TryRecvError::Empty) => Poll::Pending,
            answer => Poll::Ready(answer.ok()),
        }
    })
    .await
}

/// Lets an attempt go on once its client has had its answer, or has hung up.
struct SpawnOnDrop<'a>(&'a Engine, Option<BoxFuture<'static, ()>>);

impl Drop for SpawnOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.1.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            self.0.spawn(attempt);
        }
    }
}

/// The future is large. Boxing it keeps each wrapper around it from copying it.
fn attempt(
    engine: &Arc<Engine>,
    base: Box<TaskWrite>,
    client: Option<WaitingClient>,
    guard: AttemptGuard,
) -> BoxFuture<'static, ()> {
    let span = crate::task_span!("turn", base.head);
    let attempt = Box::pin(run(TaskWriter::new(engine.clone(), base, client), guard));
    engine.turns.track_future(attempt).instrument(span).boxed()
}

async fn run(mut writer: TaskWriter, guard: AttemptGuard) {
    let TaskWriter { engine, base, .. } = &writer;
    let unsealed = read_message(engine, base).await.unsealed(engine.key());
    let unseal_error = unsealed.as_ref().err().cloned();
    let (commands, queue) = mpsc::channel(QUEUE_CAPACITY);
    let stopped = CancellationToken::new();
    let turn = Turn::new(TurnContext {
        head: base.head.clone(),
        received: unsealed.unwrap_or_default(),
        storage: engine.storage.clone(),
        inspection: Inspection::new(engine.agent.artifacts.clone()).into(),
        commands: commands.clone(),
        stopped: stopped.clone(),
        draining: engine.draining.clone(),
    });
    let handler = engine.agent.handler.clone();
    let handle = async {
        let run = async {
            if let Some(error) = unseal_error {
                return Err(error.into());
            }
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
                let _ = commands.send(QueuedCommand::hand_over()).await;
                return;
            }
            Ok(Err(error)) => outcome_of(&*error, turn.head().saved.clone()),
            Err(_) => Outcome::agent_error(&"it panicked"),
        };
        let outcome = match turn.inspect(&outcome).await {
            Ok(()) => outcome,
            Err(why) => Outcome::artifact_refused(&why.to_string()),
        };
        let _ = commands.send(QueuedCommand::finish(outcome)).await;
    };
    let probation = async {
        if turn.head().run.as_ref().is_some_and(|run| run.crashes.is_on_probation()) {
            sleep(PROBATION).await;
            let _ = commands.send(QueuedCommand::new(TurnCommand::PassedProbation)).await;
        }
        std::future::pending().await
    };
    let handle_until_stopped = async {
        tokio::select! {
            biased;
            () = handle => {}
            () = probation => {}
            () = stopped.cancelled().then(|()| sleep(CLEAN_UP)) => {}
        }
    };
    let commit = async {
        match writer.run(queue).await {
            Ok(()) => guard.disarm(),
            Err(HandOver) => drop(guard),
        }
        stopped.cancel();
    };
    tokio::join!(biased; handle_until_stopped, commit);
}

/// The message that the turn answers. A new task still has it in `base`. For any other, this reads
/// the log, and keeps trying until that succeeds.
async fn read_message(engine: &Engine, base: &TaskWrite) -> Arc<Received> {
    let Head { id, message_seq: seq, .. } = &base.head;
    let mut entry = base.entries.first().cloned();
    loop {
        if let Some(Entry::Status { received: Some(received), .. }) = entry {
            return received;
        }
        match engine.store().log(id, seq - 1, *seq, usize::MAX).await {
            Ok(mut entries) if !entries.is_empty() => entry = entries.pop(),
            Ok(_) => wait_to_retry(&StoreError::Failed("the log is cut short".into())).await,
            Err(error) => wait_to_retry(&error).await,
        }
    }
}

/// How a turn ends when its handler returns this error.
fn outcome_of(error: &(dyn std::error::Error + 'static), saved: Value) -> Outcome {
    match error.downcast_ref() {
        Some(TurnError::InvalidInput(problem)) => {
            Outcome::need_input(format!("The input could not be read: {problem}"), saved)
                .with_reason(reason::INVALID_INPUT)
        }
        Some(TurnError::OutcomeUnknown(name)) => {
            let text = format!(
                "The agent started {name:?} and was cut off, so it may or may not have \
                 happened. It was not run again."
            );
            Outcome::fail(text).with_reason(reason::OUTCOME_UNKNOWN)
        }
        Some(TurnError::ArtifactRefused(why)) => Outcome::artifact_refused(why),
        _ => Outcome::agent_error(&error),
    }
}
