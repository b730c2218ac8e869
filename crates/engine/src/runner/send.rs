//! Taking a client's message, once.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_protocol::{Error, Limits, Task, Terms, Timestamp, TraceContext, new_id};
use countersign_trust::digest;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::scribe::Sender;
use super::{Engine, attempt, stopping};
use crate::store::{Fingerprint, StoreError, Write};
use crate::transition::{self, Command};
use crate::{Entry, Head, Observation, Owner, Received};

/// A message that has passed authentication and validation.
pub struct Submission {
    /// The id of the task that the message continues, or of the one that it will start.
    pub task_id: String,
    pub owner: Owner,
    pub received: Received,
    /// Used only by a message that starts a task, as `trace` is.
    pub terms: Terms,
    pub trace: Option<TraceContext>,
    /// A [`Command::PutWebhook`] to apply in the same commit.
    pub webhook: Option<Command>,
}

/// A message that is on disk.
pub struct Accepted {
    pub head: Head,
    /// The entry from which the sender follows the task.
    pub seq: u64,
    /// The whole log, where this commit wrote all of it.
    log: Option<Vec<Entry>>,
}

impl Accepted {
    fn at(head: Head) -> Box<Self> {
        Box::new(Self { seq: head.seq, head, log: None })
    }

    pub(super) fn opened(write: Write) -> Self {
        Self { head: write.head, seq: 1, log: Some(write.entries) }
    }

    /// The task as it stood when it took the message.
    pub async fn task_at_start(&mut self, engine: &Engine) -> Result<Task, Error> {
        match self.log.take() {
            Some(log) => Ok(self.head.fold(log.into_iter().take(self.seq as usize))),
            None => engine.task(&self.head, self.seq).await,
        }
    }

    /// Waits until the task has ended or paused, and returns it as it then stands.
    pub async fn task_when_settled(&mut self, engine: &Engine) -> Result<Task, Error> {
        if !self.head.state().is_settled() {
            (self.head, self.log) = (Box::pin(engine.settled(&self.head.id)).await?, None);
        }
        self.seq = self.head.seq;
        self.task_at_start(engine).await
    }
}

impl Engine {
    /// Starts or continues a task. A message that this caller has sent before gives the same task.
    pub async fn send(
        self: &Arc<Self>,
        mut submission: Box<Submission>,
        limits: &Limits,
    ) -> Result<Box<Accepted>, Error> {
        if self.is_draining() {
            return Err(stopping());
        }
        let Submission { owner, received: Received { message, .. }, .. } = &*submission;
        let (mut identity, mut turnstile) = (None, None);
        if self.agent.deduplicate {
            let key =
                digest::fingerprint_fields(&[&owner.tenant, &owner.name, &message.message_id]);
            let content = digest::fingerprint(message, &self.key);
            turnstile = Some(self.sending.enter(key).await);
            if let Some(first) = self.find_first(Some((key, content))).await? {
                return Ok(first);
            }
            identity = Some((key, content));
        }
        if self.agent.seals_messages {
            submission.received.seal(&submission.task_id, &self.key);
        }
        if submission.received.message.task_id.is_empty() {
            return self.open(submission, identity, turnstile, limits).await;
        }
        match Box::pin(self.follow_up(submission, identity, limits)).await {
            // Another replica may have taken the same message meanwhile.
            Err(refusal) => self.find_first(identity).await?.ok_or(refusal),
            taken => taken,
        }
    }

    /// The task that took the message with this key and content, if one has.
    async fn find_first(
        &self,
        message: Option<(Fingerprint, Fingerprint)>,
    ) -> Result<Option<Box<Accepted>>, Error> {
        let Some((key, content)) = message else { return Ok(None) };
        let Some((task_id, first_content)) = self.store.find_message(key).await? else {
            return Ok(None);
        };
        if first_content != content {
            let problem =
                "this id was already used for another message; give each new message its own id";
            return Err(Error::invalid_field("message.messageId", problem));
        }
        self.observe(Observation::RepeatedMessage);
        Ok(self.store.head(&task_id).await?.map(Accepted::at))
    }

    async fn open(
        self: &Arc<Self>,
        submission: Box<Submission>,
        message: Option<(Fingerprint, Fingerprint)>,
        turnstile: Option<Turnstile>,
        limits: &Limits,
    ) -> Result<Box<Accepted>, Error> {
        let Submission { task_id: id, owner, received, terms, trace, webhook, .. } = *submission;
        let context_id = Some(received.message.context_id.clone())
            .filter(|it| !it.is_empty())
            .unwrap_or_else(new_id);
        let now = Timestamp::now();
        let mut write = Box::new(transition::open(
            Head { id, context_id, owner, terms, trace, ..Head::default() },
            received,
            now,
        ));
        (write.message, write.max_open) = (message, limits.max_open_tasks);
        if let Some(webhook) = &webhook {
            transition::apply(&mut write, webhook, now)?;
        }
        let (sender, accepted) = oneshot::channel();
        attempt::start_first(self, write, Sender { waiting: sender, _turnstile: turnstile });
        match accepted.await.map_err(|_| stopping())? {
            // Another replica took the same message first.
            Err(error @ StoreError::DuplicateMessage) => {
                self.find_first(message).await?.ok_or_else(|| error.into())
            }
            accepted => Ok(accepted?),
        }
    }

    async fn follow_up(
        self: &Arc<Self>,
        submission: Box<Submission>,
        message: Option<(Fingerprint, Fingerprint)>,
        limits: &Limits,
    ) -> Result<Box<Accepted>, Error> {
        let Submission { task_id, owner, received, webhook, .. } = *submission;
        self.owned(&task_id, &owner).await?;
        let receive = Command::Receive {
            received: Box::new(received),
            max_messages: limits.max_messages,
            max_bytes: limits.max_history_bytes,
        };
        let head = self.update(&task_id, |draft, now| {
            draft.message = message;
            std::iter::once(&receive)
                .chain(&webhook)
                .try_for_each(|command| transition::apply(draft, command, now))
        });
        head.await.map(Accepted::at)
    }
}

/// The messages on their way to disk. A repeat waits here, so that it runs no handler meanwhile.
#[derive(Clone, Default)]
pub(super) struct Sending(Arc<Mutex<HashMap<Fingerprint, Option<CancellationToken>>>>);

impl Sending {
    async fn enter(&self, key: Fingerprint) -> Turnstile {
        loop {
            let ahead = match self.0.lock().entry(key) {
                std::collections::hash_map::Entry::Occupied(ahead) => {
                    ahead.into_mut().get_or_insert_default().clone()
                }
                std::collections::hash_map::Entry::Vacant(free) => {
                    free.insert(None);
                    return Turnstile { sending: self.clone(), key };
                }
            };
            ahead.cancelled().await;
        }
    }
}

pub(super) struct Turnstile {
    sending: Sending,
    key: Fingerprint,
}

impl Drop for Turnstile {
    fn drop(&mut self) {
        if let Some(Some(passed)) = self.sending.0.lock().remove(&self.key) {
            passed.cancel();
        }
    }
}
