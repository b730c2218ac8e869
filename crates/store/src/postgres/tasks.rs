//! [`TaskStore`] on PostgreSQL.

use async_trait::async_trait;
use countersign_engine::store::{
    Fingerprint, Lease, StoreError, TaskPage, TaskQuery, TaskStore, TaskWrite, UnownedTurn,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::Timestamp;

use super::database::Database;
use super::list;
use super::sql::{bigint, without_nul};
use super::writer::Operation;
use crate::codec::decode;
use crate::encoded::{EncodedWrite, MAX_SEQ};

#[async_trait]
impl TaskStore for Database {
    async fn commit(&self, write: &TaskWrite) -> Result<(), StoreError> {
        let write = &EncodedWrite::new(write)?;
        let (message, content) =
            write.message.map(|(key, content)| (hex::encode(key), hex::encode(content))).unzip();
        let needs_lease = write.lease != Lease::Unneeded;
        let term = if let Lease::Unbroken(term) = write.lease { Some(term) } else { None };
        let commit = Operation::Task { write, message, content, needs_lease, term };
        self.writer.write(commit).await.map(|_| self.hints.committed(&write.id, write.version))
    }

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError> {
        let sql = "SELECT head FROM countersign_tasks WHERE id = $1";
        let rows = self.readers.query(sql, &[&without_nul(task_id)]).await?;
        rows.first().map(|row| decode(row.get(0))).transpose()
    }

    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let sql = "
            SELECT entry FROM (
                SELECT seq, entry,
                    sum(octet_length(entry)) OVER (ORDER BY seq) - octet_length(entry) AS earlier
                FROM countersign_log
                WHERE task = (SELECT n FROM countersign_tasks WHERE id = $1)
                    AND seq > $2 AND seq <= $3
            ) AS page
            WHERE earlier <= $4 ORDER BY seq";
        let [after, last] = [after, last].map(|seq| seq.min(MAX_SEQ) as i64);
        let task_id = without_nul(task_id);
        let rows = self.readers.query(sql, &[&task_id, &after, &last, &bigint(max_bytes)]).await?;
        rows.iter().map(|row| decode(row.get(0))).collect()
    }

    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError> {
        self.messages.find(key).await
    }

    async fn list(&self, query: TaskQuery) -> Result<TaskPage, StoreError> {
        list::page(&self.readers, &query).await
    }

    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        self.turns_to_resume().await
    }

    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT id FROM countersign_tasks WHERE open LIMIT $1";
        let rows = self.readers.query(sql, &[&bigint(limit)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(Operation::Remove { before: before.as_millis(), limit }).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError> {
        let sql = "SELECT timer, id FROM countersign_tasks
                   WHERE timer IS NOT NULL ORDER BY timer LIMIT $1";
        let rows = self.readers.query(sql, &[&bigint(limit)]).await?;
        Ok(rows.iter().map(|row| (Timestamp::from_millis(row.get(0)), row.get(1))).collect())
    }
}
