//! The async shell around the transitions: read a head, apply, commit, and only then act.

mod attempt;
mod backlog;
mod cursor;
mod hub;
mod keeper;
mod readiness;
mod retention;
mod right_of_way;
mod scribe;
mod send;
mod timers;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use countersign_protocol::{Error, ErrorKind, Task, TaskState, Timestamp};
use countersign_trust::{Identity, MasterKey};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::attempt::HandOver;
pub use self::backlog::{CLAIM_RETRY, Job};
pub use self::cursor::Cursor;
use self::hub::Hub;
use self::keeper::Duty;
pub(crate) use self::scribe::Request;
pub use self::send::{Accepted, Submission};
use crate::store::{Lease, Lifetime, OpenStore, Store, StoreError, Write};
use crate::transition::{self, Command};
use crate::{Definition, Head, Observation, Owner};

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
    attempts: keeper::Attempts,
    turns: TaskTracker,
    draining: CancellationToken,
    /// Whether the last try at renewing this replica's lease failed.
    is_cut_off: AtomicBool,
    last_probe: readiness::LastProbe,
    background: TaskTracker,
    halted: CancellationToken,
}

impl Engine {
    /// An engine that runs no turn and fires no timer. It can only apply commands.
    pub fn dormant(agent: Definition, OpenStore { store, key }: OpenStore) -> Arc<Self> {
        Arc::new(Self {
            agent,
            store,
            key,
            hub: Hub::default(),
            sending: send::Sending::default(),
            timers: timers::Timers::default(),
            outbox: Notify::new(),
            due_records: Notify::new(),
            attempts: keeper::Attempts::new(),
            turns: TaskTracker::new(),
            draining: CancellationToken::new(),
            is_cut_off: AtomicBool::new(false),
            last_probe: Default::default(),
            background: TaskTracker::new(),
            halted: CancellationToken::new(),
        })
    }

    /// Starts the timers, and runs again every turn that a process has left unfinished.
    pub async fn start(agent: Definition, storage: OpenStore) -> Result<Arc<Self>, StoreError> {
        let engine = Self::dormant(agent, storage);
        if let Some(replica) = engine.store.replica() {
            replica.renew().await?;
        }
        keeper::start(&engine);
        engine.spawn(timers::run(engine.clone()));
        Ok(engine)
    }

    /// Runs background work until the engine halts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.halted.clone().run_until_cancelled_owned(work));
    }

    /// Takes no more messages, begins no more turns, and resolves once no turn is running.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.turns.close();
        self.turns.wait().await;
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Resolves once the engine has begun to drain.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// Drops every turn where it stands, as a crash would. The next start resumes them.
    pub fn halt(&self) {
        self.halted.cancel();
        self.background.close();
    }

    /// Waits for a halted engine's work to let go of the store, and hands the rest to other replicas.
    pub async fn leave(self: &Arc<Self>) {
        self.background.wait().await;
        if let Err(error) = keeper::pass_all_on(self).await {
            tracing::warn!(%error, "the turns that were still running will count as cut off by a crash");
        }
        if let Some(replica) = self.store.replica()
            && let Err(error) = replica.leave().await
        {
            tracing::warn!(%error, "other replicas will take over only once this one's lease runs out");
        }
    }

    /// Does a named piece of work, unless another replica is doing it.
    pub async fn exclusively<T>(
        &self,
        name: &str,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, StoreError> {
        let Some(replica) = self.store.replica() else { return Ok(Some(work.await)) };
        if !replica.claim(name).await? {
            return Ok(None);
        }
        let done = work.await;
        // A claim that stays ours holds up nobody: we take it again when the work is next due.
        let _ = replica.release(name).await;
        Ok(Some(done))
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Notified whenever a webhook may have something new to deliver.
    pub fn outbox(&self) -> &Notify {
        &self.outbox
    }

    /// Notified whenever a task's commit has written a record that is due soon.
    pub fn due_records(&self) -> &Notify {
        &self.due_records
    }

    pub fn key(&self) -> &MasterKey {
        &self.key
    }

    /// Puts a refusal in the audit trail, if the agent keeps one.
    pub async fn audit_refusal(&self, caller: &Identity, error: &Error) -> Result<(), StoreError> {
        let commit_hook = self.agent.commit_hook.as_ref();
        match commit_hook
            .and_then(|commit_hook| commit_hook.refusal(caller, error, Timestamp::now()))
        {
            Some(record) => self.audit(record).await,
            None => Ok(()),
        }
    }

    /// Writes an audit record that belongs to no task's commit.
    pub async fn audit(&self, record: Value) -> Result<(), StoreError> {
        let records = [record];
        self.store
            .write_records(&[], &records)
            .await
            .inspect(|()| self.observe(Observation::Audited(&records)))
    }

    pub fn observe(&self, observation: Observation) {
        self.agent.commit_hook.iter().for_each(|it| it.observe(observation));
    }

    pub async fn head(&self, task_id: &str) -> Result<Head, Error> {
        self.store.head(task_id).await?.ok_or_else(not_found)
    }

    /// A task's head, if it is this owner's. Another's task looks like one that does not exist.
    pub async fn owned(&self, task_id: &str, owner: &Owner) -> Result<Head, Error> {
        Some(self.head(task_id).await?).filter(|head| head.is_shown_to(owner)).ok_or_else(not_found)
    }

    /// The same for the whole task.
    pub async fn owned_task(&self, task_id: &str, owner: &Owner) -> Result<Task, Error> {
        match self
            .store
            .head_with_log(task_id)
            .await?
            .filter(|(head, _)| head.is_shown_to(owner))
            .ok_or_else(not_found)?
        {
            (head, Some(log)) => Ok(head.fold(log)),
            (head, None) => self.task(&head, head.seq).await,
        }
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
        self.head_when(task_id, |head| wanted(head.state())).await
    }

    async fn head_when(
        &self,
        task_id: &str,
        wanted: impl Fn(&Head) -> bool,
    ) -> Result<Head, Error> {
        let mut watch = self.hub.watch(task_id);
        loop {
            let head = self.head(task_id).await?;
            if wanted(&head) {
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
        let mut lost = 0;
        let updated = loop {
            match self.try_update(task_id, &mut change).await.transpose() {
                Some(updated) => break updated,
                None => lost += 1,
            }
            if lost >= right_of_way::RACES {
                right_of_way::ask(self, task_id).await;
            }
        };
        if lost >= right_of_way::RACES {
            right_of_way::release(self, task_id).await;
        }
        updated
    }

    /// `None` if another commit got in first.
    async fn try_update<E: From<Error>>(
        self: &Arc<Self>,
        task_id: &str,
        change: &mut impl FnMut(&mut Write, Timestamp) -> Result<(), E>,
    ) -> Result<Option<Head>, E> {
        let before = self.head(task_id).await?;
        let mut draft = Write { head: before.clone(), ..Write::default() };
        change(&mut draft, Timestamp::now())?;
        if draft.head == before && draft.webhooks.is_empty() {
            return Ok(Some(before));
        }
        // On a task of its own: a caller that hangs up must not leave a commit without its turn.
        let engine = self.clone();
        let committed = tokio::spawn(async move {
            let duty =
                (draft.head.epoch != before.epoch).then(|| Duty::take(&engine, &draft.head.id));
            engine.prepare(&mut draft)?;
            let committed = engine.commit(&draft).await;
            match (duty, &committed) {
                (Some(duty), Ok(())) if !engine.is_draining() => {
                    attempt::start(&engine, draft.head.clone(), duty)
                }
                (Some(duty), Err(StoreError::HeadChanged)) => duty.discharge(),
                _ => {}
            }
            // Another replica could have written the very same head, so the keeper starts any turn.
            let is_in_doubt = committed.as_ref().is_err_and(StoreError::is_outage);
            if is_in_doubt
                && engine
                    .store
                    .head(&draft.head.id)
                    .await
                    .is_ok_and(|it| it.as_ref() == Some(&draft.head))
            {
                return Ok(draft.head);
            }
            committed.map(|()| draft.head)
        });
        match committed.await.map_err(|_| stopping())? {
            Err(StoreError::HeadChanged) => Ok(None),
            done => Ok(Some(done.map_err(Error::from)?)),
        }
    }

    /// Makes a draft the next version of its task.
    fn prepare(&self, draft: &mut Write) -> Result<(), StoreError> {
        if let Some(commit_hook) = &self.agent.commit_hook {
            commit_hook.annotate(draft, Timestamp::now())?;
        }
        draft.head.version += 1;
        draft.head.holds_records |=
            draft.records.iter().any(|record| record.life == Lifetime::UntilTaskEnds);
        draft.lease = Lease::Live;
        Ok(())
    }

    /// Nothing is told of a write until the store has it on disk. Waiters are told only to read, so
    /// they are woken for one that may have landed, too.
    async fn commit(&self, draft: &Write) -> Result<(), StoreError> {
        let committed = self.store.commit(draft).await;
        if committed.as_ref().err().is_none_or(StoreError::is_outage) {
            self.announce(draft, committed.is_ok());
        }
        committed.inspect(|()| self.observe(Observation::Audited(&draft.audit)))
    }

    fn announce(&self, draft: &Write, is_stored: bool) {
        let head = &draft.head;
        self.hub.publish(&head.id, head.version, is_stored);
        if let Some(at) = head.timer() {
            self.timers.set(at);
        }
        if !head.webhooks.is_empty() {
            self.outbox.notify_one();
        }
        let is_soon = |due| due < Timestamp::now() + backlog::LONGEST_SLEEP;
        if draft.records.iter().any(|record| record.due.is_some_and(is_soon)) {
            self.due_records.notify_one();
        }
    }
}

pub(crate) async fn pause_after(error: &StoreError) {
    tracing::error!(%error, "the store failed; the turn will try again");
    tokio::time::sleep(RETRY).await;
}

fn not_found() -> Error {
    Error::new(ErrorKind::TaskNotFound, "there is no such task")
}

fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the agent is stopping; send the same request again later")
}
