//! The async shell around the transitions: read a head, apply, commit, and only then act.

mod attempt;
mod cursor;
mod hub;
mod send;
mod timers;

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::{Error, ErrorKind, Task, TaskState, Timestamp};
use countersign_trust::{Identity, MasterKey};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::attempt::Request;
pub use self::cursor::Cursor;
use self::hub::Hub;
pub use self::send::{Accepted, Submission};
use crate::store::{Storage, Store, StoreError, Write};
use crate::transition::{self, Command};
use crate::{Definition, Head, Owner};

/// How long work that must not be lost waits before it tries a failing store again.
const RETRY: Duration = Duration::from_millis(500);

/// Runs one agent's tasks on one store.
pub struct Engine {
    pub(crate) agent: Definition,
    store: Arc<dyn Store>,
    key: MasterKey,
    hub: Hub,
    sending: send::Sending,
    timers: timers::Timers,
    outbox: Notify,
    due_records: Notify,
    turns: TaskTracker,
    background: TaskTracker,
    halted: CancellationToken,
}

impl Engine {
    /// Starts the timers, and runs again every turn that the last process left unfinished.
    pub async fn start(
        agent: Definition,
        Storage { store, key }: Storage,
    ) -> Result<Arc<Self>, StoreError> {
        let cut_off = store.running().await?;
        let engine = Arc::new(Self {
            agent,
            store,
            hub: Hub::default(),
            sending: send::Sending::default(),
            timers: timers::Timers::default(),
            outbox: Notify::new(),
            due_records: Notify::new(),
            key,
            turns: TaskTracker::new(),
            background: TaskTracker::new(),
            halted: CancellationToken::new(),
        });
        for task_id in cut_off {
            let resumer = engine.clone();
            engine.spawn(async move {
                tracing::info!(task = task_id, "resuming a turn that was cut off");
                while resumer.apply(&task_id, Command::Resume).await.is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        engine.spawn(timers::run(engine.clone()));
        Ok(engine)
    }

    /// Runs background work until the engine halts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.halted.clone().run_until_cancelled_owned(work));
    }

    /// Resolves once no turn is running.
    pub async fn idle(&self) {
        self.turns.close();
        self.turns.wait().await;
    }

    /// Drops every turn where it stands, as a crash would. The next start resumes them.
    pub fn halt(&self) {
        self.halted.cancel();
        self.background.close();
    }

    /// Resolves once a halted engine's work has let go of the store.
    pub async fn halted(&self) {
        self.background.wait().await;
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Notified whenever a webhook may have something new to deliver.
    pub fn outbox(&self) -> &Notify {
        &self.outbox
    }

    /// Notified whenever a task's commit has written a record with a due time.
    pub fn due_records(&self) -> &Notify {
        &self.due_records
    }

    pub fn key(&self) -> &MasterKey {
        &self.key
    }

    /// Puts a refusal in the audit trail, if the agent keeps one.
    pub async fn audit_refusal(&self, caller: &Identity, error: &Error) -> Result<(), StoreError> {
        let Some(overseer) = &self.agent.overseer else { return Ok(()) };
        self.store.write_apart(&[], &[overseer.refusal(caller, error, Timestamp::now())]).await
    }

    pub async fn head(&self, task_id: &str) -> Result<Head, Error> {
        self.store.head(task_id).await?.ok_or_else(not_found)
    }

    /// A task's head, if it is this owner's. Another's task looks like one that does not exist.
    pub async fn owned(&self, task_id: &str, owner: &Owner) -> Result<Head, Error> {
        Some(self.head(task_id).await?)
            .filter(|head| head.owner == *owner && !head.hidden)
            .ok_or_else(not_found)
    }

    /// The task as it stood after entry `seq`.
    pub async fn task(&self, head: &Head, seq: u64) -> Result<Task, Error> {
        Ok(head.fold(self.store.log(&head.id, 0, seq, usize::MAX).await?))
    }

    /// Waits until the task has ended or paused.
    pub async fn settled(&self, task_id: &str) -> Result<Head, Error> {
        self.reaches(task_id, TaskState::is_settled).await
    }

    /// Waits until the task is in such a state.
    pub async fn reaches(
        &self,
        task_id: &str,
        wanted: impl Fn(TaskState) -> bool,
    ) -> Result<Head, Error> {
        let mut watch = self.hub.watch(task_id);
        loop {
            let head = self.head(task_id).await?;
            if wanted(head.state()) {
                return Ok(head);
            }
            self.changed(&mut watch).await?;
        }
    }

    async fn changed(&self, watch: &mut hub::Watch) -> Result<(), Error> {
        self.halted.run_until_cancelled(watch.changed()).await.map(drop).ok_or_else(stopping)
    }

    /// Applies one command and returns the committed head.
    pub async fn apply(self: &Arc<Self>, task_id: &str, command: Command) -> Result<Head, Error> {
        self.update(task_id, |draft, now| transition::apply(draft, &command, now)).await
    }

    /// Commits what `change` does to the task's present head. If another commit gets in first,
    /// `change` runs again on the newer head, so of two racing changes each sees the other or wins.
    pub async fn update<E: From<Error>>(
        self: &Arc<Self>,
        task_id: &str,
        mut change: impl FnMut(&mut Write, Timestamp) -> Result<(), E>,
    ) -> Result<Head, E> {
        loop {
            let before = self.head(task_id).await?;
            let mut draft = Write { head: before.clone(), ..Write::default() };
            change(&mut draft, Timestamp::now())?;
            if draft.head == before && draft.webhooks.is_empty() {
                return Ok(before);
            }
            // On a task of its own: a caller that hangs up must not leave a commit without its turn.
            let engine = self.clone();
            let committed = tokio::spawn(async move {
                engine.commit(&mut draft).await?;
                if draft.head.epoch != before.epoch {
                    attempt::start(&engine, draft.head.clone());
                }
                Ok(draft.head)
            });
            match committed.await.map_err(|_| stopping())? {
                Err(StoreError::HeadChanged) => {}
                done => return Ok(done.map_err(Error::from)?),
            }
        }
    }

    /// Nothing is told of a write until the store has it on disk.
    async fn commit(&self, draft: &mut Write) -> Result<(), StoreError> {
        if let Some(overseer) = &self.agent.overseer {
            overseer.annotate(draft, Timestamp::now())?;
        }
        draft.head.version += 1;
        draft.head.holds_records |= draft.records.iter().any(|record| record.until_task_ends);
        self.store.commit(draft).await?;
        let head = &draft.head;
        self.hub.publish(&head.id, head.version);
        if let Some(at) = head.timer() {
            self.timers.set(at);
        }
        if !head.webhooks.is_empty() {
            self.outbox.notify_one();
        }
        if draft.records.iter().any(|record| record.due.is_some()) {
            self.due_records.notify_one();
        }
        Ok(())
    }
}

fn not_found() -> Error {
    Error::new(ErrorKind::TaskNotFound, "there is no such task")
}

fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the agent is stopping; send the same request again later")
}
