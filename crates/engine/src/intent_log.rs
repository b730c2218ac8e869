//! The parts of [`Turn::once`], apart, for a handler that writes records in its task's commits.

use serde_json::Value;

use crate::runner::Request;
use crate::store::RecordWrite;
use crate::transition::{Answer, Report};

use crate::{Effect, HandOver, Turn, TurnError};

pub struct IntentLog<'a>(&'a Turn);

impl<'a> IntentLog<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self(turn)
    }

    /// How far earlier attempts got with this effect.
    pub fn earlier(&self, name: &str) -> Option<&Effect> {
        self.0.0.head.effects.get(name)
    }

    /// Runs work that another attempt could pick up from the top, unless the server is stopping or
    /// the turn has gone to another replica.
    pub async fn or_hand_over<T>(&self, work: impl Future<Output = T>) -> Result<T, HandOver> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.0.0.engine.draining() => Err(HandOver),
            () = self.0.stopped() => Err(HandOver),
        }
    }

    /// Commits records. False if a condition failed.
    pub async fn write(&self, records: Vec<RecordWrite>) -> Result<bool, TurnError> {
        self.commit(Report::Checkpoint, records).await
    }

    /// Commits an intent, the state to resume from, and records. False if nothing was written.
    pub async fn intend(
        &self,
        name: &str,
        saved: Value,
        records: Vec<RecordWrite>,
    ) -> Result<bool, TurnError> {
        self.commit(Report::Intent { name: name.into(), saved: Some(saved) }, records).await
    }

    /// Takes back an intent whose effect was never begun. False if a record's condition failed.
    pub async fn withdraw(
        &self,
        name: &str,
        saved: Value,
        records: Vec<RecordWrite>,
    ) -> Result<bool, TurnError> {
        self.commit(Report::Withdraw { name: name.into(), saved: Some(saved) }, records).await
    }

    /// Commits an effect's result, and records that have no condition.
    pub async fn result(
        &self,
        name: &str,
        value: Value,
        records: Vec<RecordWrite>,
    ) -> Result<(), TurnError> {
        self.commit(Report::Result { name: name.into(), value }, records).await.map(drop)
    }

    async fn commit(&self, report: Report, records: Vec<RecordWrite>) -> Result<bool, TurnError> {
        let request = Request { records, ..Request::new(report) };
        Ok(matches!(self.0.commit(request).await?, Answer::Committed))
    }
}
