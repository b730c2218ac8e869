//! Writing records and audit records.

use countersign_engine::store::{Lifetime, Record, RecordChange, RecordWrite, StoreError};
use countersign_protocol::{Timestamp, json};
use serde_json::Value;

use super::{AuditEntry, Origin, Tables};

/// As in the real stores.
const MAX_DEPTH: usize = 116;

pub struct RecordRow {
    pub record: Record,
    pub due: Option<Timestamp>,
    /// The task whose commit put it, unless it lives on its own.
    holder: Option<(String, Lifetime)>,
}

pub(super) fn check_depth<'a>(
    records: &'a [RecordWrite],
    others: impl IntoIterator<Item = &'a Value>,
) -> Result<(), StoreError> {
    let put = records.iter().filter_map(|write| match &write.change {
        RecordChange::Put(value) => Some(value),
        RecordChange::Delete | RecordChange::Keep => None,
    });
    let checked = put.chain(others).try_for_each(|value| json::check_value_depth(value, MAX_DEPTH));
    checked.map_err(|error| StoreError::Unstorable(error.to_string()))
}

impl Tables {
    pub fn write_records(
        &mut self,
        records: Vec<RecordWrite>,
        audit: Vec<Value>,
        origin: Origin,
    ) -> Result<(), StoreError> {
        check_depth(&records, &audit)?;
        self.check_versions(&records)?;
        self.apply_records(records, audit, None, origin);
        Ok(())
    }

    pub(super) fn check_versions(&self, records: &[RecordWrite]) -> Result<(), StoreError> {
        let has_changed = |write: &RecordWrite| {
            let version = self.records.get(&write.key).map_or(0, |row| row.record.version);
            write.expected.is_some_and(|expected| expected != version)
        };
        if records.iter().any(has_changed) { Err(StoreError::RecordChanged) } else { Ok(()) }
    }

    pub(super) fn apply_records(
        &mut self,
        records: Vec<RecordWrite>,
        audit: Vec<Value>,
        task_id: Option<&str>,
        origin: Origin,
    ) {
        for RecordWrite { key, change, life, due, .. } in records {
            match change {
                RecordChange::Put(value) => {
                    let record = Record { version: self.next_number(), value };
                    let holder = task_id.filter(|_| life != Lifetime::Own);
                    let holder = holder.map(|id| (id.into(), life));
                    self.records.insert(key, RecordRow { record, due, holder });
                }
                RecordChange::Delete => self.delete_record(&key),
                RecordChange::Keep => {}
            }
        }
        let term = self.term(origin.process);
        let entries =
            audit.into_iter().map(|record| AuditEntry { record, checkpoint: None, origin, term });
        self.audit.extend(entries);
    }

    /// Deletes the records that a task holds with one of these lifetimes.
    pub(super) fn delete_held(&mut self, task_id: &str, lives: &[Lifetime]) {
        let is_held =
            |(holder, life): &(String, Lifetime)| holder == task_id && lives.contains(life);
        let held = self.records.iter().filter(|(_, row)| row.holder.as_ref().is_some_and(is_held));
        for key in Vec::from_iter(held.map(|(key, _)| key.clone())) {
            self.delete_record(&key);
        }
    }

    fn delete_record(&mut self, key: &str) {
        if let Some(RecordRow { holder: Some((_, Lifetime::WithTask)), .. }) =
            self.records.remove(key)
        {
            for entry in self.search.values_mut().filter(|entry| entry.source == key) {
                entry.source.clear();
            }
        }
    }
}
