//! Accepting a client's message. A repeat of a message gets the same task, and runs nothing.

use std::sync::Arc;

use countersign_protocol::{Error, Limits, Terms, Timestamp, TraceContext, new_id};
use countersign_trust::digest;

use super::accepted::Accepted;
use super::attempt;
use super::engine::{Engine, stopping};
use super::message_locks::MessageGuard;
use crate::store::{Fingerprint, StoreError};
use crate::transition::{self, Command};
use crate::{Head, Observation, Owner, Received};

/// A message that has passed authentication and validation.
pub struct Submission {
    /// The id of the task that the message continues, or of the one that it will start.
    pub task_id: String,
    pub owner: Owner,
    pub received: Received,
    /// This and `trace` are used only if the message starts a task.
    pub terms: Terms,
    pub trace: Option<TraceContext>,
    /// A [`Command::PutWebhook`] to apply in the same commit.
    pub webhook: Option<Command>,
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
        let mut fingerprints = None;
        let mut guard = None;
        if self.agent.deduplicate {
            let key =
                digest::fingerprint_fields(&[&owner.tenant, &owner.key(), &message.message_id]);
            let content = digest::fingerprint(message, self.key());
            guard = Some(self.message_locks.lock(key).await);
            if let Some(first) = self.find_first(Some((key, content))).await? {
                return Ok(first);
            }
            fingerprints = Some((key, content));
        }
        if self.agent.seals_messages {
            submission.received.seal(&submission.task_id, self.key());
        }
        if submission.received.message.task_id.is_empty() {
            return self.open(submission, fingerprints, guard, limits).await;
        }
        match Box::pin(self.follow_up(submission, fingerprints, limits)).await {
            // Another replica may have taken the same message meanwhile.
            Err(refusal) => self.find_first(fingerprints).await?.ok_or(refusal),
            taken => taken,
        }
    }

    /// The task that has already taken the message with this key, if any. It is an error if that
    /// message had other content.
    async fn find_first(
        &self,
        message: Option<(Fingerprint, Fingerprint)>,
    ) -> Result<Option<Box<Accepted>>, Error> {
        let Some((key, content)) = message else { return Ok(None) };
        let Some((task_id, first_content)) = self.store().find_message(key).await? else {
            return Ok(None);
        };
        if first_content != content {
            let problem =
                "this id was already used for another message; give each new message its own id";
            return Err(Error::invalid_field("message.messageId", problem));
        }
        self.observe(Observation::RepeatedMessage);
        Ok(self.store().head(&task_id).await?.map(Accepted::at))
    }

    async fn open(
        self: &Arc<Self>,
        submission: Box<Submission>,
        message: Option<(Fingerprint, Fingerprint)>,
        guard: Option<MessageGuard>,
        limits: &Limits,
    ) -> Result<Box<Accepted>, Error> {
        let Submission { task_id: id, owner, received, terms, trace, webhook, .. } = *submission;
        let has_callers_context = !received.message.context_id.is_empty();
        let context_id =
            if has_callers_context { received.message.context_id.clone() } else { new_id() };
        let now = Timestamp::now();
        let mut write = Box::new(transition::open(
            Head { id, context_id, has_callers_context, owner, terms, trace, ..Head::default() },
            received,
            now,
        ));
        write.message = message;
        write.max_open = limits.max_open_tasks;
        if let Some(webhook) = &webhook {
            transition::apply(&mut write, webhook, now)?;
        }
        match attempt::start_first(self, write, guard).await.ok_or_else(stopping)? {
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
