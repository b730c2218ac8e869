//! The audit trail, and the signed checkpoints over it.

use async_trait::async_trait;

use super::StoreError;

/// Reads the audit trail and adds checkpoints. Audit records are appended by
/// [`commit`](super::TaskStore::commit) and [`write_records`](super::RecordStore::write_records).
#[async_trait]
pub trait AuditStore: Send + Sync {
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError>;

    /// The checkpoint with this number, or with `None` the latest.
    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError>;

    /// Stores a checkpoint, and marks these audit rows as covered by it. If its number is taken,
    /// this fails with [`StoreError::RecordChanged`].
    async fn put_checkpoint(
        &self,
        checkpoint: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError>;
}

/// Which audit rows to read. A row must match every filter that is set.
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

/// Selects audit rows by the checkpoint that covers them.
#[derive(Clone, Copy, Debug)]
pub enum Coverage {
    /// Rows that no checkpoint covers.
    None,
    /// Rows that the checkpoint with this number covers.
    By(u64),
    /// Rows that no checkpoint from 1 up to this number covers.
    Beyond(u64),
}

/// A stored audit record.
#[derive(Clone, Debug, PartialEq)]
pub struct AuditRow {
    /// Rises with time, and may have gaps.
    pub number: u64,
    pub checkpoint: Option<u64>,
    /// The record's JSON as it is stored, which an intruder may have edited.
    pub text: String,
}

/// A signed statement about a set of audit rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// Counts from 1, with no gaps.
    pub number: u64,
    pub statement: String,
}
