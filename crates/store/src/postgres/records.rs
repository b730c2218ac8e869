//! [`RecordStore`] on PostgreSQL.

use async_trait::async_trait;
use countersign_engine::store::{DueRecord, Record, RecordStore, RecordWrite, StoreError};
use countersign_protocol::Timestamp;
use serde_json::Value;

use super::database::Database;
use super::sql::{bigint, unsigned, without_nul};
use super::writer::Operation;
use crate::codec::decode;
use crate::encoded::RecordsAndAudit;

#[async_trait]
impl RecordStore for Database {
    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let sql = "SELECT version, value FROM countersign_records WHERE key = $1";
        let rows = self.readers.query(sql, &[&without_nul(key)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Record { version: unsigned(row, 0), value: decode(row.get(1))? }))
    }

    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT key FROM countersign_records
                   WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let [after, before] = [after, before].map(without_nul);
        let rows = self.readers.query(sql, &[&after, &before, &bigint(limit)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError> {
        let sql = "SELECT due, key, version FROM countersign_records
                   WHERE due IS NOT NULL ORDER BY due LIMIT $1";
        let rows = self.readers.query(sql, &[&bigint(limit)]).await?;
        let due = rows.iter().map(|row| DueRecord {
            at: Timestamp::from_millis(row.get(0)),
            key: row.get(1),
            version: unsigned(row, 2),
        });
        Ok(due.collect())
    }

    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError> {
        let encoded = RecordsAndAudit::new(records, audit)?;
        self.writer.write(Operation::Records(&encoded)).await.map(drop)
    }
}
