//! What a handler is given: one turn of one task.

use std::fmt;
use std::sync::Arc;

use countersign_protocol::{Artifact, Message, Metadata, Terms, Timestamp, TraceContext, json};
use countersign_trust::{Identity, Inspection, Refused};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::retry::wait_to_retry;
use crate::store::{OpenStore, RecordWrite};
use crate::transition::{Ack, TurnCommand};
use crate::turn_queue::QueuedCommand;
use crate::{CheckTime, Effect, Entry, Head, Outcome, Received, Wake};

/// Any error that a handler returns. It fails the task, and its text goes only to the log.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// One run of an agent's handler.
///
/// A turn that a crash cuts off runs again from the top, and the artifacts of the cut-off attempt
/// are withdrawn. Put whatever must not happen twice in [`once`](Self::once).
#[derive(Clone)]
pub struct Turn(Arc<TurnContext>);

/// All that the runner gives one attempt at a turn.
pub(crate) struct TurnContext {
    /// The head as it was when this attempt began.
    pub head: Head,
    pub received: Arc<Received>,
    /// Only for reading the history. Every write goes through `commands`.
    pub storage: OpenStore,
    pub inspection: Mutex<Inspection>,
    pub commands: mpsc::Sender<QueuedCommand>,
    /// Canceled once this attempt can no longer write.
    pub stopped: CancellationToken,
    /// Canceled once the server has begun to shut down.
    pub draining: CancellationToken,
}

/// Why a call on a [`Turn`] failed. Return it with `?` to end the turn as its variant describes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TurnError {
    /// The task was canceled or passed its deadline or budget, or the turn is to run again from the
    /// top. Nothing more is recorded.
    #[error("the task has been stopped")]
    Stopped,
    /// The effect with this name was started earlier and has no result. Find out what happened
    /// by reading, or return this to fail the task with `OUTCOME_UNKNOWN`.
    #[error("the effect {0:?} was started, and its outcome is unknown")]
    OutcomeUnknown(String),
    /// The message is not what [`Turn::input`] was asked for. Returning this pauses the task in
    /// input-required, and tells the caller what is wrong.
    #[error("{0}")]
    InvalidInput(String),
    /// An artifact or a message failed the agent's checks, for this reason, and was not published.
    /// Returning this fails the task with `ARTIFACT_REFUSED`, and withdraws the turn's artifacts.
    #[error("the artifact {0}")]
    ArtifactRefused(String),
    /// Saved state or an effect's result could not be written, or read as the type asked for.
    #[error("{0}")]
    State(String),
}

impl From<serde_json::Error> for TurnError {
    fn from(error: serde_json::Error) -> Self {
        Self::State(format!("the task's state does not fit its type: {error}"))
    }
}

fn refused(why: Refused) -> TurnError {
    TurnError::ArtifactRefused(why.to_string())
}

impl Turn {
    pub(crate) fn new(context: TurnContext) -> Self {
        Self(Arc::new(context))
    }

    /// The head as it was when this attempt began.
    pub(crate) fn head(&self) -> &Head {
        &self.0.head
    }

    /// Resolves once the server has begun to shut down.
    pub(crate) async fn draining(&self) {
        self.0.draining.cancelled().await;
    }

    /// The task's id.
    pub fn task_id(&self) -> &str {
        &self.0.head.id
    }

    /// The conversation's id.
    pub fn context_id(&self) -> &str {
        &self.0.head.context_id
    }

    /// The name of the identity that owns the task. Empty if the agent has no authentication.
    pub fn owner(&self) -> &str {
        &self.0.head.owner.name
    }

    /// Who sent the message, with the rights that they had then.
    pub fn identity(&self) -> &Identity {
        &self.0.received.sender
    }

    /// The task's tenant. Empty when there is none.
    pub fn tenant(&self) -> &str {
        &self.0.head.owner.tenant
    }

    /// Why this turn is running.
    pub fn wake(&self) -> &Wake {
        self.0.head.run.as_ref().map_or(&Wake::Message, |run| &run.wake)
    }

    /// The message being answered. After a signal, it is still the one that led to the pause.
    pub fn message(&self) -> &Message {
        &self.0.received.message
    }

    /// The message's text.
    pub fn text(&self) -> String {
        self.message().text()
    }

    /// The message's first data part as a `T`, or else its text read as JSON.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T, TurnError> {
        let input = self.message().json().and_then(|value| json::from_value(&value));
        input.map_err(|error| TurnError::InvalidInput(error.to_string()))
    }

    /// The metadata of the request that carried the message.
    pub fn request_metadata(&self) -> &Metadata {
        &self.0.received.metadata
    }

    /// The media types that the caller can read. Empty means any.
    pub fn accepted_output_modes(&self) -> &[String] {
        &self.0.received.accepted_output_modes
    }

    /// Whether the caller asked for this extension of the agent's.
    pub fn uses_extension(&self, uri: &str) -> bool {
        self.0.received.extensions.iter().any(|requested| requested == uri)
    }

    /// The state that the task last paused with, if it has paused with any.
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>, TurnError> {
        Ok(serde::Deserialize::deserialize(&self.0.head.saved)?)
    }

    /// The conversation within this task, up to the start of this turn, oldest first.
    pub async fn history(&self) -> Result<Vec<Message>, TurnError> {
        let head = &self.0.head;
        if head.version == 0 {
            return Ok(vec![self.message().clone()]);
        }
        let OpenStore { store, key } = &self.0.storage;
        let unreadable = |error: &dyn fmt::Display| TurnError::State(error.to_string());
        let mut log = loop {
            match store.log(&head.id, 0, head.seq, usize::MAX).await {
                Err(error) if error.is_outage() => wait_to_retry(&error).await,
                read => break read.map_err(|error| unreadable(&error))?,
            }
        };
        for entry in &mut log {
            if let Entry::Status { received: Some(received), .. } = entry {
                *received = received.unsealed(key).map_err(|error| unreadable(&error))?;
            }
        }
        Ok(head.fold(log).history)
    }

    /// The id that ties this task to others in logs.
    pub fn correlation_id(&self) -> &str {
        self.0.head.correlation_id()
    }

    /// When the task is stopped, if it has a deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.0.head.terms.deadline
    }

    /// The cost past which the task is stopped, if it has a budget.
    pub fn budget(&self) -> Option<u64> {
        self.0.head.terms.budget
    }

    /// The correlation id and deadline, to pass on to another agent that works for this task.
    pub fn onward_terms(&self) -> Terms {
        let mut terms = Terms::default().with_correlation_id(self.correlation_id());
        terms.deadline = self.deadline();
        terms
    }

    /// The trace context that the task arrived with, to pass on to whatever the handler calls.
    pub fn trace(&self) -> Option<&TraceContext> {
        self.0.head.trace.as_ref()
    }

    /// Resolves once the task is stopped. The handler then has five seconds before it is dropped.
    pub async fn stopped(&self) {
        self.0.stopped.cancelled().await;
    }

    /// Tells readers what the task is doing.
    pub async fn progress(&self, message: impl Into<Message>) -> Result<(), TurnError> {
        let message = message.into();
        self.0.inspection.lock().await.message(&message).await.map_err(refused)?;
        self.queue(QueuedCommand::new(TurnCommand::Progress(message))).await
    }

    /// Publishes a whole artifact, which replaces any with the same id.
    pub async fn artifact(&self, artifact: impl Into<Artifact>) -> Result<(), TurnError> {
        self.publish(artifact.into(), false, true).await
    }

    /// Adds to the artifact with this id. A turn's first chunk of an artifact starts it anew.
    pub async fn chunk(&self, chunk: impl Into<Artifact>) -> Result<(), TurnError> {
        self.publish(chunk.into(), true, false).await
    }

    /// Like [`chunk`](Self::chunk), and tells readers that the artifact is now whole.
    pub async fn last_chunk(&self, chunk: impl Into<Artifact>) -> Result<(), TurnError> {
        self.publish(chunk.into(), true, true).await
    }

    pub(crate) async fn publish(
        &self,
        artifact: Artifact,
        append: bool,
        last: bool,
    ) -> Result<(), TurnError> {
        let mut inspection = self.0.inspection.lock().await;
        inspection.chunk(&artifact, append, last).await.map_err(refused)?;
        self.queue(QueuedCommand::new(TurnCommand::Chunk { artifact, append, last })).await
    }

    /// Runs the agent's artifact checks on all that an outcome would publish.
    pub(crate) async fn inspect(&self, outcome: &Outcome) -> Result<(), Refused> {
        let mut inspection = self.0.inspection.lock().await;
        for artifact in &outcome.artifacts {
            inspection.chunk(artifact, false, true).await?;
        }
        if let Some(message) = &outcome.message {
            inspection.message(message).await?;
        }
        inspection.finish().await
    }

    /// Adds to the task's cost. Past the budget, the task fails and this returns
    /// [`TurnError::Stopped`], so call it before the work that it pays for.
    pub async fn spend(&self, cost: u64) -> Result<(), TurnError> {
        self.commit(TurnCommand::Cost(cost), Vec::new()).await.map(drop)
    }

    /// Runs a side effect at most once for this task, however often the turn is run.
    ///
    /// The intent is committed, then `effect` runs, then its result is committed. A later call
    /// with the same name returns that result, or [`TurnError::OutcomeUnknown`] if there is none.
    /// From the intent to the end of the turn, the task cannot be canceled and its deadline waits.
    ///
    /// `effect` begins within five seconds of this call, or not at all. If the store or the process
    /// stalls for longer, the intent is withdrawn and this returns [`TurnError::Stopped`]. The turn
    /// then runs again from the top, so any checks that it makes before this call are repeated.
    pub async fn once<T, F>(&self, name: &str, effect: impl FnOnce() -> F) -> Result<T, TurnError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = T>,
    {
        let checked = CheckTime::now();
        let intent = TurnCommand::Intent { name: name.into(), saved: None };
        match self.commit(intent, Vec::new()).await? {
            Ack::EffectExists(Effect::Done(result)) => Ok(serde_json::from_value(result)?),
            Ack::EffectExists(Effect::Started) => Err(TurnError::OutcomeUnknown(name.into())),
            _ if checked.is_stale() => {
                let withdraw = TurnCommand::Withdraw { name: name.into(), saved: None };
                self.commit(withdraw, Vec::new()).await?;
                self.queue(QueuedCommand::hand_over()).await?;
                self.stopped().await;
                Err(TurnError::Stopped)
            }
            Ack::Committed | Ack::RecordChanged => {
                let result = effect().await;
                self.commit_result(name, serde_json::to_value(&result)?, Vec::new()).await?;
                Ok(result)
            }
        }
    }

    /// Runs an effect that is safe to repeat, until one success is recorded for this task.
    ///
    /// `effect` gets a key that is the same on every attempt, for use as an idempotency key. Its
    /// error is returned and not recorded, so a later call with the same name tries again.
    pub async fn step<T, F>(
        &self,
        name: &str,
        effect: impl FnOnce(String) -> F,
    ) -> Result<T, HandlerError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, HandlerError>>,
    {
        // The key holds the task's id, so a new task must be on disk before the key is used. This
        // lookup commits it.
        match self.commit(TurnCommand::LookUpEffect { name: name.into() }, Vec::new()).await? {
            Ack::EffectExists(Effect::Done(result)) => Ok(serde_json::from_value(result)?),
            Ack::EffectExists(Effect::Started) => {
                Err(TurnError::OutcomeUnknown(name.into()).into())
            }
            Ack::Committed | Ack::RecordChanged => {
                let result = effect(format!("{}/{name}", self.task_id())).await?;
                self.commit_result(name, serde_json::to_value(&result)?, Vec::new()).await?;
                Ok(result)
            }
        }
    }

    pub(crate) async fn commit_result(
        &self,
        name: &str,
        value: Value,
        records: Vec<RecordWrite>,
    ) -> Result<(), TurnError> {
        let result = TurnCommand::EffectResult { name: name.into(), value };
        self.commit(result, records).await.map(drop)
    }

    /// Queues a command with its records, and waits for their commit.
    pub(crate) async fn commit(
        &self,
        command: TurnCommand,
        records: Vec<RecordWrite>,
    ) -> Result<Ack, TurnError> {
        let (ack, acked) = oneshot::channel();
        self.queue(QueuedCommand { records, ack: Some(ack), ..QueuedCommand::new(command) })
            .await?;
        acked.await.map_err(|_| TurnError::Stopped)
    }

    /// Queues a command without waiting for its commit, so that a run of chunks can share one.
    pub(crate) async fn queue(&self, command: QueuedCommand) -> Result<(), TurnError> {
        self.0.commands.send(command).await.map_err(|_| TurnError::Stopped)
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Turn").field("task_id", &self.task_id()).finish_non_exhaustive()
    }
}
