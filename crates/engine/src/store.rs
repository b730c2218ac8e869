//! What the engine needs of a database.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_protocol::{Error, ErrorKind, TaskState, Timestamp, json};
use countersign_trust::MasterKey;
use serde_json::Value;

use crate::{Entry, Head};

/// An open database, with the key that seals its secrets.
#[derive(Clone)]
pub struct Storage {
    pub store: Arc<dyn Store>,
    pub key: MasterKey,
}

/// Durable storage. A write returns only once it is on disk, and no read sees it sooner.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes all of the write's changes, or none.
    async fn commit(&self, write: &Write) -> Result<(), StoreError>;

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError>;

    /// The entries numbered `after + 1..=last`, cut short once they pass `max_bytes`.
    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError>;

    /// The task that took the message with this key, and the fingerprint of that message.
    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError>;

    /// Tasks by the time of their status, latest first.
    async fn list(&self, query: Query) -> Result<Page, StoreError>;

    /// The tasks that have a turn running.
    async fn running(&self) -> Result<Vec<String>, StoreError>;

    /// The earliest timers, with their tasks.
    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError>;

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// The keys of the records that have a due time, earliest first.
    async fn due_records(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError>;

    /// Writes records and audit records that belong to no task's commit: all of them, or none.
    async fn write_apart(&self, records: &[RecordWrite], audit: &[Value])
    -> Result<(), StoreError>;

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError>;

    /// The checkpoint with this number, or else the latest.
    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError>;

    /// Stores a checkpoint over these audit rows, unless one with its number exists.
    async fn put_checkpoint(
        &self,
        checkpoint: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError>;

    /// A task's webhooks, in the order of their ids.
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError>;

    /// The webhooks that have events to deliver, earliest due first.
    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError>;

    /// Stores a webhook's progress, unless it has been deleted or replaced. Its due time is
    /// cleared if its cursor has reached the end of the log.
    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError>;
}

pub type Fingerprint = [u8; 16];

/// One task's atomic change.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// Stored only if the stored head's version is one less, or if this is version 1 of a new task.
    pub head: Head,
    /// The end of the log: the last of these has the number `head.seq`.
    pub entries: Vec<Entry>,
    /// The key and fingerprint of the message that this write takes.
    pub message: Option<(Fingerprint, Fingerprint)>,
    pub webhooks: Vec<WebhookChange>,
    pub records: Vec<RecordWrite>,
    /// JSON objects for the audit trail. A query finds them by `taskId`, `tenant` and `kind`.
    pub audit: Vec<Value>,
    /// A new task is stored only if its owner has fewer open ones than this.
    pub max_open: Option<usize>,
    /// The saved state that this write's ending took out of the head. It is not stored.
    pub last_saved: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WebhookChange {
    /// Adds a webhook, whose first event is the one after `cursor`. One that it replaces keeps its
    /// own cursor, so that correcting a credential loses no events.
    Put {
        id: String,
        sealed: String,
        cursor: u64,
    },
    Remove {
        id: String,
    },
}

/// A cursor over a task's log, which is all that the outbox is.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub task_id: String,
    pub id: String,
    /// The config, sealed with the master key.
    pub sealed: String,
    /// The last entry that needs no more attempts.
    pub cursor: u64,
    /// When to try next. Unset while there is nothing to deliver.
    pub due: Option<Timestamp>,
    /// When the present run of failures began.
    pub failing_since: Option<Timestamp>,
}

/// A named value outside any task's log, such as a target's lock or the signing keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Counts writes, from 1.
    pub version: u64,
    pub value: Value,
}

impl Record {
    /// The version, and the value as a `T`.
    pub fn read<T: serde::de::DeserializeOwned>(self) -> Result<(u64, T), StoreError> {
        let value = serde_json::from_value(self.value)
            .map_err(|_| StoreError::Failed("a stored record is damaged".into()))?;
        Ok((self.version, value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordWrite {
    pub key: String,
    pub change: RecordChange,
    /// The version that the record must have now; 0 if it must not exist.
    pub expected: Option<u64>,
    /// Deletes the record in the commit that ends the writing task, however it ends.
    pub until_task_ends: bool,
    /// When something has to be done about the record.
    pub due: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecordChange<T = Value> {
    Put(T),
    Delete,
    /// Only the condition counts.
    Keep,
}

impl RecordWrite {
    pub fn new(key: impl Into<String>, change: RecordChange) -> Self {
        Self { key: key.into(), change, expected: None, until_task_ends: false, due: None }
    }

    pub fn put(key: impl Into<String>, value: &impl serde::Serialize) -> Self {
        Self::new(key, RecordChange::Put(json::to_value(value)))
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self::new(key, RecordChange::Delete)
    }

    pub fn expecting(self, version: u64) -> Self {
        Self { expected: Some(version), ..self }
    }

    pub fn due(self, at: Timestamp) -> Self {
        Self { due: Some(at), ..self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct AuditQuery {
    pub task_id: Option<String>,
    pub tenant: Option<String>,
    pub kind: Option<String>,
    /// Text that the record's JSON must hold, whatever the case of its ASCII letters.
    pub contains: Option<String>,
    pub coverage: Option<Coverage>,
    pub newest_first: bool,
    /// The number of the previous page's last row.
    pub after: Option<u64>,
    pub limit: usize,
}

/// Which checkpoint an audit row is under.
#[derive(Clone, Copy, Debug)]
pub enum Coverage {
    None,
    By(u64),
    /// None of the first so many.
    Beyond(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AuditRow {
    /// Rises with time, and may have gaps.
    pub number: u64,
    pub checkpoint: Option<u64>,
    /// The record's JSON as it is stored, which an intruder may have edited.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// Counts from 1, with no gaps.
    pub number: u64,
    pub statement: String,
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub tenant: String,
    /// Unset for every caller's tasks, which needs a `state` that is not terminal.
    pub owner: Option<String>,
    pub context_id: Option<String>,
    pub state: Option<TaskState>,
    pub updated_from: Option<Timestamp>,
    /// The status time and id of the previous page's last task.
    pub after: Option<(Timestamp, String)>,
    pub limit: usize,
}

#[derive(Debug)]
pub struct Page {
    pub heads: Vec<Head>,
    /// How many tasks match, whatever `after` and `limit` are.
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("the task changed since it was read")]
    HeadChanged,
    #[error("a record changed since it was read")]
    RecordChanged,
    #[error("the message has already been taken")]
    DuplicateMessage,
    #[error(
        "the caller has reached its limit of {0} open tasks; wait for one to end, or cancel one"
    )]
    TooManyOpen(usize),
    /// Trying again cannot help.
    #[error("the value cannot be stored: {0}")]
    Unstorable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        if let StoreError::TooManyOpen(_) = error {
            return Error::new(ErrorKind::RateLimited, error.to_string())
                .with_retry_after(Duration::from_secs(5));
        }
        tracing::error!(%error, "the store failed");
        match error {
            StoreError::Unstorable(_) => Error::new(ErrorKind::TooLarge, error.to_string()),
            _ => Error::new(
                ErrorKind::Unavailable,
                "the agent's store is not available; send the same request again later",
            ),
        }
    }
}
