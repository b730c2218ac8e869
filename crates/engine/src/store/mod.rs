//! What the engine needs of a database.

mod audit;
mod error;
mod record;
mod replica;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::MasterKey;
use serde_json::Value;

pub use self::audit::{AuditQuery, AuditRow, Checkpoint, Coverage};
pub use self::error::StoreError;
pub use self::record::{DueRecord, Lifetime, Record, RecordChange, RecordWrite};
pub use self::replica::{Lease, Replica, UnownedTurn};
use crate::{Entry, Head};

/// An open store of either kind. Convert a `Sqlite` or a `Postgres` into one to choose at run time.
#[derive(Clone)]
pub struct Storage(OpenStore);

/// A store, with the key that seals its secrets. The library's users see it as a [`Storage`].
#[derive(Clone)]
pub struct OpenStore {
    pub store: Arc<dyn Store>,
    pub key: MasterKey,
}

impl OpenStore {
    pub fn new(storage: impl Into<Storage>) -> Self {
        storage.into().0
    }

    pub fn into_storage(self) -> Storage {
        Storage(self)
    }
}

/// Durable storage. A write returns only once it is on disk, and no read sees it sooner.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Unset for a store that one server has to itself.
    fn replica(&self) -> Option<&dyn Replica> {
        None
    }

    /// Makes all of the write's changes, or none. After [`StoreError::Unavailable`], it may have done either.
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

    /// A head with its whole log, if that is no dearer to read with it than apart.
    async fn head_with_log(&self, task_id: &str) -> Result<Option<HeadWithLog>, StoreError> {
        Ok(self.head(task_id).await?.map(|head| (head, None)))
    }

    /// The task that took the message with this key, and the fingerprint of that message.
    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError>;

    /// Tasks by the time of their status, latest first.
    async fn list(&self, query: Query) -> Result<Page, StoreError>;

    /// The running turns that are this replica's, or nobody's.
    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError>;

    /// The ids of some tasks that have not ended, in any tenant.
    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError>;

    /// Removes tasks that ended before this time and have no events left to deliver, with all that
    /// lasts as long as they do, and says how many.
    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// Overwrites what the store's own files still hold of data that has been replaced, where it can.
    async fn scrub(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// The earliest timers, with their tasks.
    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError>;

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// The keys of records that lie strictly between these two, in the order of their bytes.
    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError>;

    /// The records that have a due time, earliest first.
    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError>;

    /// Writes records and audit records that belong to no task's commit: all of them, or none.
    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError>;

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

    /// Stores a webhook's progress, unless it has been deleted or replaced, or is further on. Its due
    /// time is cleared if its cursor has reached the end of the log.
    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError>;
}

pub type HeadWithLog = (Head, Option<Vec<Entry>>);
pub type Fingerprint = [u8; 16];

/// One task's atomic change.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// Stored only if the stored head's version is one less, or if this is version 1 of a new task.
    pub head: Head,
    /// The end of the log: the last of these has the number `head.seq`.
    pub entries: Vec<Entry>,
    /// Whether `entries` are the whole log, in place of the stored one.
    pub replaces_log: bool,
    pub lease: Lease,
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
