//! The steps of [`Turn::once`] as separate calls, each of which can write records in its commit.

use countersign_protocol::Artifact;
use serde_json::Value;

use crate::store::RecordWrite;
use crate::transition::{Ack, TurnCommand};
use crate::turn_queue::QueuedCommand;
use crate::{Effect, HandOver, Head, Turn, TurnError};

/// Commits a turn's intents and results, together with the handler's own records.
pub struct IntentLog<'a>(&'a Turn);

impl<'a> IntentLog<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self(turn)
    }

    /// The task's head as it was when this attempt began.
    pub fn head(&self) -> &'a Head {
        self.0.head()
    }

    /// How far earlier attempts got with this effect.
    pub fn earlier(&self, name: &str) -> Option<&Effect> {
        self.0.head().effects.get(name)
    }

    /// Runs `work`, which must be safe to drop and to start again in a later attempt.
    ///
    /// Returns [`HandOver`] if the server begins to shut down or this attempt is stopped first, as
    /// when another replica has taken the turn.
    pub async fn or_hand_over<T>(&self, work: impl Future<Output = T>) -> Result<T, HandOver> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.0.draining() => Err(HandOver),
            () = self.0.stopped() => Err(HandOver),
        }
    }

    /// Commits records. False if one of them does not have its expected version.
    pub async fn write(&self, records: Vec<RecordWrite>) -> Result<bool, TurnError> {
        self.commit(TurnCommand::WriteRecords, records).await
    }

    /// Adds records to the turn's next commit, without waiting for it. None may expect a version.
    pub async fn write_soon(&self, records: Vec<RecordWrite>) -> Result<(), TurnError> {
        self.0.queue(QueuedCommand::lingering(TurnCommand::WriteRecords, records)).await
    }

    /// Publishes a whole artifact, which the caller has checked, in the turn's next commit.
    pub async fn publish_soon(&self, artifact: Artifact) -> Result<(), TurnError> {
        let chunk = TurnCommand::Chunk { artifact, append: false, last: true };
        self.0.queue(QueuedCommand::lingering(chunk, Vec::new())).await
    }

    /// Commits an intent, the state to resume from, and records.
    ///
    /// False, with nothing written, if the effect has been started before or a record does not have
    /// its expected version.
    pub async fn intend(
        &self,
        name: &str,
        saved: Value,
        records: Vec<RecordWrite>,
    ) -> Result<bool, TurnError> {
        self.commit(TurnCommand::Intent { name: name.into(), saved: Some(saved) }, records).await
    }

    /// Takes back an intent whose effect was never begun. False if a record does not have its
    /// expected version.
    pub async fn withdraw(
        &self,
        name: &str,
        saved: Value,
        records: Vec<RecordWrite>,
    ) -> Result<bool, TurnError> {
        self.commit(TurnCommand::Withdraw { name: name.into(), saved: Some(saved) }, records).await
    }

    /// Commits an effect's result, and records. None of the records may expect a version.
    pub async fn result(
        &self,
        name: &str,
        value: Value,
        records: Vec<RecordWrite>,
    ) -> Result<(), TurnError> {
        self.0.commit_result(name, value, records).await
    }

    /// Like [`result`](Self::result), for a turn that is about to end. It does not wait, so the two
    /// can share a commit.
    pub async fn result_soon(
        &self,
        name: &str,
        value: Value,
        records: Vec<RecordWrite>,
    ) -> Result<(), TurnError> {
        let result = TurnCommand::EffectResult { name: name.into(), value };
        self.0.queue(QueuedCommand::lingering(result, records)).await
    }

    async fn commit(
        &self,
        command: TurnCommand,
        records: Vec<RecordWrite>,
    ) -> Result<bool, TurnError> {
        Ok(matches!(self.0.commit(command, records).await?, Ack::Committed))
    }
}
