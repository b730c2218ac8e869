//! The state that the parts of the runner share.

use std::sync::Arc;

use countersign_protocol::{Error, ErrorKind};
use countersign_trust::MasterKey;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::attempt_registry::AttemptRegistry;
use super::message_locks::MessageLocks;
use super::next_timer::NextTimer;
use super::readiness::Readiness;
use super::watchers::Watchers;
use crate::crashes::PROBATION_SLOTS;
use crate::store::{OpenStore, Store};
use crate::{Definition, Observation};

/// Runs one agent's tasks on one store.
pub struct Engine {
    pub(super) agent: Definition,
    pub(super) storage: OpenStore,
    pub(super) watchers: Watchers,
    pub(super) message_locks: MessageLocks,
    pub(super) next_timer: NextTimer,
    pub(super) attempts: Arc<AttemptRegistry>,
    pub(super) probation_slots: Semaphore,
    pub(super) readiness: Readiness,
    outbox: Notify,
    due_records: Notify,
    /// The running attempts, which a drain waits for.
    pub(super) turns: TaskTracker,
    pub(super) draining: CancellationToken,
    /// All spawned work, attempts included, which a halt drops.
    pub(super) background: TaskTracker,
    pub(super) halted: CancellationToken,
}

impl Engine {
    /// An engine that runs no turn and fires no timer. It can only apply commands.
    pub fn offline(agent: Definition, storage: OpenStore) -> Arc<Self> {
        Arc::new(Self {
            agent,
            storage,
            watchers: Watchers::default(),
            message_locks: MessageLocks::default(),
            next_timer: NextTimer::default(),
            attempts: Arc::default(),
            probation_slots: Semaphore::new(PROBATION_SLOTS as usize),
            readiness: Readiness::default(),
            outbox: Notify::new(),
            due_records: Notify::new(),
            turns: TaskTracker::new(),
            draining: CancellationToken::new(),
            background: TaskTracker::new(),
            halted: CancellationToken::new(),
        })
    }

    pub fn store(&self) -> &dyn Store {
        &*self.storage.store
    }

    pub fn key(&self) -> &MasterKey {
        &self.storage.key
    }

    /// Notified whenever a webhook may have something new to deliver.
    pub fn outbox(&self) -> &Notify {
        &self.outbox
    }

    /// Notified whenever a task's commit has written a record that is due soon.
    pub fn due_records(&self) -> &Notify {
        &self.due_records
    }

    /// Runs background work until the engine halts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.halted.clone().run_until_cancelled_owned(work));
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Resolves once the engine has begun to drain.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// Whether the store accepts a write and, if it is shared, this replica holds its lease.
    pub async fn is_ready(&self) -> bool {
        self.readiness.check(self.store()).await
    }

    /// Passes an observation to the agent's commit hook, if it has one.
    pub fn observe(&self, observation: Observation) {
        if let Some(hook) = &self.agent.commit_hook {
            hook.observe(observation);
        }
    }
}

/// The error for a call that the engine cannot finish because it is draining or has halted.
pub(super) fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the agent is stopping; send the same request again later")
}
