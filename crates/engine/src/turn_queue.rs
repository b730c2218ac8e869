//! What a handler's [`Turn`](crate::Turn) queues for the runner to commit.

use tokio::sync::oneshot;

use crate::store::RecordWrite;
use crate::transition::{Ack, TurnCommand};
use crate::{Outcome, reason};

/// How many commands can be queued before the handler has to wait for a commit.
pub(crate) const QUEUE_CAPACITY: usize = 256;

/// The error that stops an attempt without ending its turn. As after a crash, the turn runs again
/// from the top, on this replica or another.
#[derive(Debug, thiserror::Error)]
#[error("the attempt has been given up")]
pub struct HandOver;

/// A command, with the records to write in the same commit.
pub(crate) struct QueuedCommand {
    /// `None` hands the turn over. Boxed, because a channel allocates room for 32 items at a time.
    pub command: Option<Box<TurnCommand>>,
    pub records: Vec<RecordWrite>,
    /// Set if the handler waits for the commit. Dropped unsent if the attempt has been stopped.
    pub ack: Option<oneshot::Sender<Ack>>,
    /// Whether it waits a moment for the next command, so that the two share a commit.
    pub lingers: bool,
}

impl QueuedCommand {
    pub fn new(command: TurnCommand) -> Self {
        Self { command: Some(Box::new(command)), ..Self::hand_over() }
    }

    pub fn lingering(command: TurnCommand, records: Vec<RecordWrite>) -> Self {
        Self { records, lingers: true, ..Self::new(command) }
    }

    pub fn hand_over() -> Self {
        Self { command: None, records: Vec::new(), ack: None, lingers: false }
    }

    pub fn finish(mut outcome: Outcome) -> Self {
        let records = std::mem::take(&mut outcome.records);
        Self { records, ..Self::new(TurnCommand::Finish(Box::new(outcome))) }
    }

    pub fn is_hand_over(&self) -> bool {
        self.command.is_none()
    }

    pub fn is_intent(&self) -> bool {
        matches!(self.command.as_deref(), Some(TurnCommand::Intent { .. }))
    }

    pub fn is_result(&self) -> bool {
        matches!(self.command.as_deref(), Some(TurnCommand::EffectResult { .. }))
    }

    /// Whether this fails the task with `AGENT_ERROR`.
    pub fn is_agent_error(&self) -> bool {
        let Some(TurnCommand::Finish(outcome)) = self.command.as_deref() else { return false };
        outcome.reason.as_deref() == Some(reason::AGENT_ERROR)
    }

    /// Whether any of its records expects a version.
    pub fn is_conditional(&self) -> bool {
        self.records.iter().any(|record| record.expected.is_some())
    }
}
