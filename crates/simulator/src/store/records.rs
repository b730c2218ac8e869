//! [`RecordStore`] in memory.

use std::ops::Bound::{Excluded, Unbounded};

use async_trait::async_trait;
use countersign_engine::store::{DueRecord, Record, RecordStore, RecordWrite, StoreError};
use serde_json::Value;

use super::MemoryStore;
use crate::trace::About;

#[async_trait]
impl RecordStore for MemoryStore {
    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let key = key.to_owned();
        let name = "a read of a record";
        self.read(name, move |tables| tables.records.get(&key).map(|row| row.record.clone())).await
    }

    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let (after, before) = (after.to_owned(), before.to_owned());
        let read = self.read("a list of records", move |tables| {
            let keys = tables.records.range((Excluded(after), Unbounded)).map(|(key, _)| key);
            keys.take_while(|key| **key < before).take(limit).cloned().collect()
        });
        read.await
    }

    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError> {
        let read = self.read("a read of the outbox", move |tables| {
            let rows = tables.records.iter();
            let mut due: Vec<_> =
                rows.filter_map(|(key, row)| Some((row.due?, row.record.version, key))).collect();
            due.sort_unstable();
            let due = due.into_iter().take(limit);
            due.map(|(at, version, key)| DueRecord { at, key: key.clone(), version }).collect()
        });
        read.await
    }

    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError> {
        let (records, audit, origin) = (records.to_vec(), audit.to_vec(), self.origin());
        let written = self.write("a write of records", move |world, tables| {
            let place = tables.audit.len();
            tables.write_records(records, audit, origin)?;
            for entry in &tables.audit[place..] {
                let (kind, grant) =
                    (&entry.record["kind"], &entry.record["details"]["grant"]["id"]);
                let (by, grant) = (origin.process, grant.as_str().unwrap_or_default());
                let is_routine = ["refusal", "reload", "start"].iter().any(|one| kind == one);
                let about = if is_routine { About::Upkeep } else { About::Everything };
                world.note(about, format_args!("process {by} audits {kind} {grant}"));
            }
            Ok(())
        });
        written.await?
    }
}
