//! [`RecordStore`] on SQLite, and the records' part in a task's commit.

use async_trait::async_trait;
use countersign_engine::store::{
    DueRecord, Lifetime, Record, RecordStore, RecordWrite, StoreError,
};
use countersign_protocol::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::Value;

use super::audit;
use super::database::Database;
use super::error::QueryError;
use super::sql::{json, select, unsigned};
use crate::encoded::{EncodedRecord, RecordsAndAudit};

#[async_trait]
impl RecordStore for Database {
    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let sql = "SELECT version, value FROM records WHERE key = ?";
        let record = |row: &Row| Ok(Record { version: unsigned(row, 0)?, value: json(row, 1)? });
        self.read(|db| Ok(select(db, sql, [key], record)?.pop()))
    }

    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT key FROM records WHERE key > ? AND key < ? ORDER BY key LIMIT ?";
        self.read(|db| select(db, sql, (after, before, limit as i64), |row| Ok(row.get(0)?)))
    }

    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError> {
        let sql = "SELECT due, key, version FROM records
                   WHERE due IS NOT NULL ORDER BY due LIMIT ?";
        let due = |row: &Row| {
            let at = Timestamp::from_millis(row.get(0)?);
            Ok(DueRecord { at, key: row.get(1)?, version: unsigned(row, 2)? })
        };
        self.read(|db| select(db, sql, [limit as i64], due))
    }

    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError> {
        let encoded = RecordsAndAudit::new(records, audit)?;
        let write = move |db: &Connection| {
            check_versions(db, &encoded.records)?;
            apply(db, &encoded.records, None)?;
            Ok(audit::append(db, &encoded.audit)?)
        };
        self.writer.write(write).await
    }
}

/// Refuses with `RecordChanged` unless each record has the version that its write expects.
pub(super) fn check_versions(db: &Connection, records: &[EncodedRecord]) -> Result<(), QueryError> {
    for record in records {
        let Some(expected) = record.expected else { continue };
        let mut find = db.prepare_cached("SELECT version FROM records WHERE key = ?")?;
        let version = find.query_row([&record.key], |row| unsigned(row, 0)).optional()?;
        if version.unwrap_or(0) != expected {
            return Err(StoreError::RecordChanged.into());
        }
    }
    Ok(())
}

/// Puts and deletes records, in order. `task` is the row number of the task that is committing.
pub(super) fn apply(
    db: &Connection,
    records: &[EncodedRecord],
    task: Option<i64>,
) -> rusqlite::Result<()> {
    let put = "INSERT INTO records
               VALUES (?1, (SELECT version + 1 FROM deleted_records), ?2, ?3, ?4, ?5)
               ON CONFLICT (key) DO UPDATE
               SET version = version + 1, value = ?2, holder = ?3, outlasts = ?4, due = ?5";
    for EncodedRecord { key, value, deletes, life, due, .. } in records {
        if value.is_some() {
            let holder = task.filter(|_| *life != Lifetime::Own);
            let outlasts = *life == Lifetime::WithTask;
            db.prepare_cached(put)?.execute(params![key, value, holder, outlasts, due])?;
        } else if *deletes {
            db.prepare_cached("DELETE FROM records WHERE key = ?")?.execute([key])?;
        }
    }
    Ok(())
}

/// Deletes the records that last only until this task ends.
pub(super) fn delete_at_task_end(db: &Connection, task: i64) -> rusqlite::Result<()> {
    let sql = "DELETE FROM records WHERE holder = ? AND NOT outlasts";
    db.prepare_cached(sql)?.execute([task]).map(drop)
}
