//! Records: named values beside the tasks.

use async_trait::async_trait;
use countersign_protocol::{Timestamp, json};
use serde_json::Value;

use super::StoreError;

/// Reads and writes records. A task's commit can write them too.
#[async_trait]
pub trait RecordStore: Send + Sync {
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
}

/// A named value outside any task's log, such as a target's lock or the signing keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Rises with each write. A key never has the same version twice, even after a delete.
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

/// A change to one record, and the condition for it.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordWrite {
    pub key: String,
    pub change: RecordChange,
    /// The version that the record must have now; 0 if it must not exist.
    pub expected: Option<u64>,
    pub life: Lifetime,
    /// When a background job should handle the record. See [`RecordStore::due_records`].
    pub due: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecordChange {
    Put(Value),
    Delete,
    /// Changes nothing. Use it to make a write depend on the version of a record that it has read.
    Keep,
}

impl RecordWrite {
    pub fn new(key: impl Into<String>, change: RecordChange) -> Self {
        Self { key: key.into(), change, expected: None, life: Lifetime::Own, due: None }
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

    pub fn lasting(self, life: Lifetime) -> Self {
        Self { life, ..self }
    }

    pub fn due(self, at: Timestamp) -> Self {
        Self { due: Some(at), ..self }
    }
}

/// When the store deletes a record that a task's commit has written. A record that is written
/// outside a task's commit is always [`Own`](Self::Own).
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// Never. It stays until a write deletes it.
    Own,
    /// In the commit that ends the task, however it ends.
    UntilTaskEnds,
    /// When the task is removed.
    WithTask,
}

/// A record's due time, key and version.
#[derive(Clone, Debug, PartialEq)]
pub struct DueRecord {
    pub at: Timestamp,
    pub key: String,
    pub version: u64,
}
