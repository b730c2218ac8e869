//! Records: named values beside the tasks.

use countersign_protocol::{Timestamp, json};
use serde_json::Value;

use super::StoreError;

/// A named value outside any task's log, such as a target's lock or the signing keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Rises with each write, and never comes again for the same key, even after a delete.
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
    pub life: Lifetime,
    /// When something has to be done about the record.
    pub due: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecordChange {
    Put(Value),
    Delete,
    /// Only the condition counts.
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

/// How long a record that a task's commit writes lasts.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    Own,
    /// It goes in the commit that ends the task, however it ends.
    UntilTaskEnds,
    /// It goes when the task is removed.
    WithTask,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DueRecord {
    pub at: Timestamp,
    pub key: String,
    pub version: u64,
}
