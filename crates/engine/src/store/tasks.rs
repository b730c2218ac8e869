//! Tasks: their heads, their logs and the messages that they have taken.

use async_trait::async_trait;
use countersign_protocol::{TaskState, Timestamp};
use serde_json::Value;

use super::{Lease, RecordWrite, StoreError, UnownedTurn, WebhookChange};
use crate::{Entry, Head};

/// Commits, reads and removes tasks.
#[async_trait]
pub trait TaskStore: Send + Sync {
    /// Makes all of the write's changes, or none. After [`StoreError::Unavailable`], the caller
    /// cannot tell which.
    ///
    /// The write is refused with the first of these that applies:
    ///
    /// | Error | When |
    /// |---|---|
    /// | [`StoreError::Unstorable`] | A value is nested too deeply, or the log is too long |
    /// | [`StoreError::LeaseLapsed`] | The store is shared, and [`TaskWrite::lease`] is not met |
    /// | [`StoreError::DuplicateMessage`] | A task has already taken [`TaskWrite::message`] |
    /// | [`StoreError::TooManyOpen`] | The owner has [`TaskWrite::max_open`] open tasks or more |
    /// | [`StoreError::RecordChanged`] | A record does not have its expected version |
    /// | [`StoreError::HeadChanged`] | The head's version does not follow the stored one |
    async fn commit(&self, write: &TaskWrite) -> Result<(), StoreError>;

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError>;

    /// The entries numbered `after + 1..=last`, up to and including the one that takes their total
    /// size past `max_bytes`.
    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError>;

    /// A task's head. Its whole log comes too, if the store can read both cheaply in one go.
    async fn head_with_log(&self, task_id: &str) -> Result<Option<HeadWithLog>, StoreError> {
        Ok(self.head(task_id).await?.map(|head| (head, None)))
    }

    /// The id of the task that took the message with this key, and the fingerprint of that
    /// message's content.
    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError>;

    /// Tasks by the time of their status, latest first. Hidden tasks are left out.
    async fn list(&self, query: TaskQuery) -> Result<TaskPage, StoreError>;

    /// The running turns that belong to this replica, or to no live one.
    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError>;

    /// The ids of up to `limit` tasks that have not ended, in any tenant and in no set order.
    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError>;

    /// Removes up to `limit` tasks that ended before this time, and returns how many.
    ///
    /// A task's log, message keys, webhooks and records go with it, and its audit records stay. A
    /// task whose webhooks still have events to deliver is not removed.
    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// The earliest timers, each with its task's id.
    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError>;
}

/// A head, and its whole log if that was read too.
pub type HeadWithLog = (Head, Option<Vec<Entry>>);

/// A hash. A message has one of its id, which is its idempotency key, and one of its content.
pub type Fingerprint = [u8; 16];

/// One task's atomic change.
#[derive(Clone, Debug, Default)]
pub struct TaskWrite {
    /// Stored only if the stored head's version is one less, or if this is version 1 of a new task.
    pub head: Head,
    /// The entries to append. The last of them has the number `head.seq`. The log of a task that
    /// has ended can only be replaced.
    pub entries: Vec<Entry>,
    /// Whether `entries` are the whole log, in place of the stored one.
    pub replaces_log: bool,
    pub lease: Lease,
    /// The key of the message that this write takes, and the fingerprint of its content.
    pub message: Option<(Fingerprint, Fingerprint)>,
    pub webhooks: Vec<WebhookChange>,
    pub records: Vec<RecordWrite>,
    /// JSON objects for the audit trail. A query finds them by `taskId`, `tenant` and `kind`.
    pub audit: Vec<Value>,
    /// A new task is stored only if its owner has fewer open ones than this.
    pub max_open: Option<usize>,
    /// If this write ends the task, the saved state that it cleared from the head. It is for the
    /// commit hook to read, and is not stored.
    pub last_saved: Value,
}

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    pub tenant: String,
    /// An [`Owner::key`](crate::Owner::key). `None` lists every owner's tasks. `state` must
    /// then be set, and not terminal.
    pub owner: Option<String>,
    pub context_id: Option<String>,
    pub state: Option<TaskState>,
    /// A second state that matches too. Neither it nor `state` may then be terminal.
    pub or_state: Option<TaskState>,
    pub updated_from: Option<Timestamp>,
    /// The status time and id of the previous page's last task.
    pub after: Option<(Timestamp, String)>,
    pub limit: usize,
}

/// One page of a list of tasks.
#[derive(Debug)]
pub struct TaskPage {
    pub heads: Vec<Head>,
    /// How many tasks match, whatever `after` and `limit` are.
    pub total: u64,
}
