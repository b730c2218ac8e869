//! Commits the commands that one attempt queues, and acknowledges each only once it is on disk.

use std::sync::Arc;
use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::accepted::Accepted;
use super::engine::Engine;
use super::fairness::YieldCheck;
use super::message_locks::MessageGuard;
use crate::retry::wait_to_retry;
use crate::store::{Lease, StoreError, TaskWrite};
use crate::transition::{self, Ack};
use crate::turn_queue::{QUEUE_CAPACITY, QueuedCommand};
use crate::{CheckTime, HandOver, Head, Observation, Outcome};

/// How long a new task, or a command that lingers, stays in memory for what follows to share its
/// commit.
const LINGER: Duration = Duration::from_millis(20);

/// The client that sent a task's first message, and waits for the task's first commit.
pub(super) struct WaitingClient {
    pub accepted: oneshot::Sender<Result<Box<Accepted>, StoreError>>,
    /// Keeps repeats of the message waiting until this client has its response.
    pub _message: Option<MessageGuard>,
}

pub(super) struct TaskWriter {
    pub engine: Arc<Engine>,
    /// What each draft starts from: the latest known head, and for a new task its opening entries.
    pub base: Box<TaskWrite>,
    epoch: u64,
    /// The term of the replica's lease in which the attempt began.
    term: u64,
    /// Set until a new task's client has had its response.
    client: Option<WaitingClient>,
}

/// Adds to the batch until it has a command that does not linger, or for [`LINGER`].
async fn linger(queue: &mut mpsc::Receiver<QueuedCommand>, batch: &mut Vec<QueuedCommand>) {
    let gather = async {
        while batch.iter().all(|queued| queued.lingers)
            && queue.recv_many(batch, QUEUE_CAPACITY).await > 0
        {}
    };
    let _ = timeout(LINGER, gather).await;
}

impl TaskWriter {
    pub fn new(engine: Arc<Engine>, base: Box<TaskWrite>, client: Option<WaitingClient>) -> Self {
        let term = engine.store().replica().map_or(0, |replica| replica.term());
        Self { epoch: base.head.epoch, term, engine, base, client }
    }

    /// Commits queued commands until the turn has ended or belongs to a newer attempt. Returns
    /// [`HandOver`] if this attempt gives up while the turn may still be running.
    pub async fn run(&mut self, mut queue: mpsc::Receiver<QueuedCommand>) -> Result<(), HandOver> {
        let mut batch = Vec::new();
        if self.client.is_some() {
            linger(&mut queue, &mut batch).await;
            self.commit_batch(&mut batch).await?;
            if !self.owns_turn() {
                return Ok(());
            }
        }
        let mut watch = self.engine.watchers.watch(&self.base.head.id);
        let mut yield_check = YieldCheck::new();
        self.reload().await;
        while self.owns_turn() {
            tokio::select! {
                biased;
                version = watch.changed() => {
                    if version > self.base.head.version {
                        self.reload().await;
                    }
                }
                _ = queue.recv_many(&mut batch, QUEUE_CAPACITY) => {
                    linger(&mut queue, &mut batch).await;
                    let store = self.engine.store();
                    yield_check.yield_if_asked(store, &self.base.head, &mut watch).await;
                    self.commit_batch(&mut batch).await?;
                }
            }
        }
        Ok(())
    }

    fn owns_turn(&self) -> bool {
        self.base.head.is_run_by(self.epoch)
    }

    async fn reload(&mut self) {
        let head = loop {
            match self.engine.store().head(&self.base.head.id).await {
                Ok(head) => break head.unwrap_or_default(),
                Err(error) => wait_to_retry(&error).await,
            }
        };
        *self.base = TaskWrite { head, ..TaskWrite::default() };
    }

    /// Commits the batch as one write, and only then acknowledges its commands.
    async fn commit_batch(&mut self, batch: &mut Vec<QueuedCommand>) -> Result<(), HandOver> {
        // An attempt that gives up must not take an effect's result with it.
        if batch.iter().any(QueuedCommand::is_hand_over)
            && batch.iter().any(QueuedCommand::is_result)
        {
            batch.retain(QueuedCommand::is_result);
            return self.commit_commands(batch).await.and(Err(HandOver));
        }
        self.commit_commands(batch).await
    }

    async fn commit_commands(&mut self, batch: &mut Vec<QueuedCommand>) -> Result<(), HandOver> {
        let began = CheckTime::now();
        loop {
            let intent_since = batch.iter().any(QueuedCommand::is_intent).then_some(began);
            if self.is_intent_late(intent_since) || batch.iter().any(QueuedCommand::is_hand_over) {
                return self.hand_over(StoreError::Unavailable("the turn could not begin".into()));
            }
            let (mut draft, acks) = self.draft(batch);
            let unchanged =
                self.client.is_none() && draft.head == self.base.head && draft.records.is_empty();
            let committed =
                if unchanged { Ok(()) } else { self.commit_draft(&mut draft, intent_since).await };
            match committed {
                Ok(()) => {
                    for (queued, ack) in batch.drain(..).zip(acks) {
                        if let Some((waiting, ack)) = queued.ack.zip(ack) {
                            let _ = waiting.send(ack);
                        }
                    }
                    let head = if draft.head.is_run_by(self.epoch) {
                        draft.head.clone()
                    } else {
                        Head::default()
                    };
                    *self.base = TaskWrite { head, ..TaskWrite::default() };
                    self.respond_to_client(Ok(Box::new(Accepted::opened(*draft))));
                    return Ok(());
                }
                Err(StoreError::HeadChanged) if self.client.is_none() => self.reload().await,
                Err(StoreError::RecordChanged) => {
                    for queued in batch.extract_if(.., |queued| queued.is_conditional()) {
                        if let Some(waiting) = queued.ack {
                            let _ = waiting.send(Ack::RecordChanged);
                        }
                    }
                }
                Err(error @ StoreError::Unstorable(_))
                    if !batch.iter().all(QueuedCommand::is_agent_error) =>
                {
                    *batch = vec![QueuedCommand::finish(Outcome::agent_error(&error))];
                }
                // Nobody has seen a new task yet, so its client can simply be refused.
                Err(error) if self.client.is_some() => return self.hand_over(error),
                // What the handler checked before its replica lost the lease is too old to act on.
                Err(error @ StoreError::LeaseLapsed) => return self.hand_over(error),
                Err(error) => wait_to_retry(&error).await,
            }
        }
    }

    /// Whether an intent, if there is one, must no longer be committed: either its checks are
    /// stale, or the server is shutting down and could interrupt the effect.
    fn is_intent_late(&self, intent_since: Option<CheckTime>) -> bool {
        intent_since.is_some_and(|since| since.is_stale() || self.engine.is_draining())
    }

    /// Commits a draft, retrying through outages.
    ///
    /// After an outage the write is in doubt: it may have been stored. Sending the same write again
    /// is safe, since only one copy can match the head's version. If the retry is refused, the
    /// first copy may be the cause, so the head is read to find out.
    ///
    /// This never returns while an intent is in doubt. Only the handler knows that the effect has
    /// not begun, and it can withdraw the intent only once it learns that the intent was stored.
    async fn commit_draft(
        &mut self,
        draft: &mut TaskWrite,
        intent_since: Option<CheckTime>,
    ) -> Result<(), StoreError> {
        let has_intent = intent_since.is_some();
        self.engine.prepare(draft)?;
        if let Some(run) = &mut draft.head.run {
            run.reported = draft.head.version;
        }
        if has_intent {
            draft.lease = Lease::Unbroken(self.term);
        }
        let mut is_in_doubt = false;
        let mut is_client_refused = false;
        loop {
            let sent = if is_in_doubt && (is_client_refused || self.is_intent_late(intent_since)) {
                self.fence_lost_write().await.and(Err(StoreError::LeaseLapsed))
            } else {
                self.engine.commit(draft).await
            };
            let Err(mut error) = sent else { return Ok(()) };
            if is_in_doubt && !error.is_outage() {
                match self.was_committed(draft).await {
                    Ok(true) => {
                        self.engine.observe(Observation::Audited(&draft.audit));
                        return Ok(());
                    }
                    Ok(false) => {}
                    Err(read_error) => error = read_error,
                }
            }
            let client_waits = self.client.is_some();
            match error {
                // A new task gets one more try. After that, its client is told to send it again.
                _ if client_waits && error.is_outage() && !is_in_doubt => {}
                _ if client_waits && error.is_outage() && has_intent => {
                    self.respond_to_client(Err(error.clone()));
                    is_client_refused = true;
                }
                _ if client_waits => return Err(error),
                StoreError::LeaseLapsed if !has_intent => wait_to_retry(&error).await,
                _ if error.is_outage() => wait_to_retry(&error).await,
                _ => return Err(error),
            }
            is_in_doubt |= error.is_outage();
        }
    }

    /// Takes the task's next version with an empty write. A write that is still on its way to the
    /// database then cannot be stored after we have concluded that it was lost.
    async fn fence_lost_write(&self) -> Result<(), StoreError> {
        if self.base.head.version == 0 {
            return Ok(());
        }
        let mut empty = TaskWrite { head: self.base.head.clone(), ..TaskWrite::default() };
        empty.head.version += 1;
        self.engine.commit(&empty).await
    }

    /// Whether this attempt's write was committed. False if a newer attempt now owns the task, so
    /// that this one does not act on the write.
    async fn was_committed(&self, draft: &TaskWrite) -> Result<bool, StoreError> {
        let Some(stored) = self.engine.store().head(&draft.head.id).await? else {
            return Ok(false);
        };
        let is_ours = stored.is_run_by(self.epoch)
            && stored.run.as_ref().is_some_and(|run| run.reported == draft.head.version);
        Ok(is_ours || stored == draft.head)
    }

    /// Applies the batch to a copy of `base`. Returns that draft, and each command's result.
    fn draft(&self, batch: &[QueuedCommand]) -> (Box<TaskWrite>, Vec<Option<Ack>>) {
        let mut draft = self.base.clone();
        let now = Timestamp::now();
        let acks = batch.iter().map(|queued| {
            let command = queued.command.as_ref()?;
            let ack = transition::apply_from_turn(&mut draft, self.epoch, command, now);
            if matches!(ack, Some(Ack::Committed)) {
                draft.records.extend_from_slice(&queued.records);
            }
            ack
        });
        let acks = acks.collect();
        // The handler replied before the first commit, so the client never sees a task.
        if self.client.is_some() && batch.len() == 1 && draft.head.replied {
            draft.head.hidden = true;
            draft.head.webhooks.clear();
            draft.webhooks.clear();
        }
        (draft, acks)
    }

    fn hand_over(&mut self, why: StoreError) -> Result<(), HandOver> {
        self.respond_to_client(Err(why));
        Err(HandOver)
    }

    fn respond_to_client(&mut self, accepted: Result<Box<Accepted>, StoreError>) {
        if let Some(client) = self.client.take() {
            let _ = client.accepted.send(accepted);
        }
    }
}
