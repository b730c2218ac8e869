//! Everything that the gate uses of the engine. The gate imports from nowhere else in this crate.
//!
//! The gate is an ordinary [`Agent`] with five more powers:
//!
//! - [`IntentLog`] and [`with_records`] commit its own records together with a turn's intent,
//!   result or outcome.
//! - [`CommitHook`] adds audit records and a receipt to every commit of a task, whoever causes it.
//! - [`Tasks`] changes a task from outside its turn, as a vote does, and runs background jobs.
//! - [`publish`], [`bare_reply`], [`canceled`] and [`forgetting_effects`] mirror another's task.
//! - [`store`] reads and writes records and the audit trail.
//!
//! None of this is part of the public library, so it can change in any release.

use std::sync::Arc;

use countersign_protocol::{Artifact, Error, Timestamp};
use serde_json::Value;

pub use crate::agent::Agent;
pub use crate::check_time::CheckTime;
pub use crate::commit_hook::{CommitHook, Observation};
pub use crate::head::{Effect, Head, Owner, Wake};
pub use crate::intent_log::IntentLog;
pub use crate::log::{ERASED, Entry, HIDDEN, REPEATS_ARTIFACTS, Received};
pub use crate::outcome::{
    Outcome, bare_reply, canceled, forgetting_effects, with_records, with_saved,
};
use crate::store::{OpenStore, Store, StoreError, TaskWrite};
pub use crate::transition::{Command, apply};
pub use crate::turn::{HandlerError, Turn, TurnError};
pub use crate::turn_queue::HandOver;
use crate::{Definition, Engine, Job};
pub use crate::{reason, store, task_span, trace};

/// The agent, with `hook` called on each commit of its tasks.
pub fn with_commit_hook(agent: Agent, hook: Arc<dyn CommitHook>) -> Agent {
    Definition::from(agent).with_commit_hook(hook)
}

/// Publishes a chunk with just these flags, as another agent has sent it. The first chunk of an
/// artifact in an attempt still starts it anew.
pub async fn publish(
    turn: &Turn,
    chunk: Artifact,
    append: bool,
    last: bool,
) -> Result<(), TurnError> {
    turn.publish(chunk, append, last).await
}

/// An agent's tasks, for code that runs outside any turn. Clones are cheap.
#[derive(Clone)]
pub struct Tasks(Arc<Engine>);

impl Tasks {
    /// The tasks of a running server.
    pub fn new(engine: Arc<Engine>) -> Self {
        Self(engine)
    }

    /// The tasks in a store that is not served yet. They can be changed, but no turn runs and no
    /// timer fires.
    pub fn offline(agent: Agent, storage: OpenStore) -> Self {
        Self(Engine::offline(agent.into(), storage))
    }

    pub fn store(&self) -> &dyn Store {
        self.0.store()
    }

    /// Runs background work until the server stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(work);
    }

    /// A task's head, or `TaskNotFound`.
    pub async fn head(&self, task_id: &str) -> Result<Head, Error> {
        self.0.head(task_id).await
    }

    /// Commits what `change` does to a draft of the task, and starts a turn if that woke it.
    ///
    /// If another commit gets in first, `change` runs again on the newer head.
    pub async fn update<E: From<Error>>(
        &self,
        task_id: &str,
        change: impl FnMut(&mut TaskWrite, Timestamp) -> Result<(), E>,
    ) -> Result<Head, E> {
        self.0.update(task_id, change).await
    }

    /// Writes an audit record that belongs to no task, and shows it to the commit hook.
    pub async fn audit(&self, record: Value) -> Result<(), StoreError> {
        self.0.audit(record).await
    }

    /// Runs a job for each record that falls due, on one replica at a time, until it is dropped.
    /// The job must delete its record or move its due time, or it runs again.
    pub async fn for_each_due_record<F>(
        &self,
        max_under_way: usize,
        job: impl Fn(store::DueRecord) -> F,
    ) where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let job =
            |due: store::DueRecord| Job { name: due.key.clone(), due: due.at, attempt: job(due) };
        let earliest = |limit| async move {
            Ok(self.store().due_records(limit).await?.into_iter().map(job).collect())
        };
        self.0.run_due_jobs(max_under_way, self.0.due_records(), earliest).await;
    }
}
