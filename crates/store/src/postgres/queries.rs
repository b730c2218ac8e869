//! The `Store`, as statements.

use async_trait::async_trait;
use countersign_engine::store::{
    AuditQuery, AuditRow, Checkpoint, Coverage, DueRecord, Fingerprint, Lease, Page, Query, Record,
    RecordWrite, Replica, Store, StoreError, UnownedTurn, Webhook, Write,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::Timestamp;
use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::Database;
use super::writer::Change;
use crate::codec::decode;
use crate::encoded::{Encoded, HIDDEN, MAX_SEQ, Records};

const WEBHOOKS: &str = "SELECT t.id, h.id, sealed, cursor, due, failing_since FROM countersign_webhooks h JOIN countersign_tasks t ON n = task";

/// Text to look for. PostgreSQL refuses NUL, which nothing stored has.
fn sought(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn number(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column) as u64
}

fn bound(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

fn webhook(row: &Row) -> Webhook {
    let time = |column| row.get::<_, Option<i64>>(column).map(Timestamp::from_millis);
    Webhook {
        task_id: row.get(0),
        id: row.get(1),
        sealed: row.get(2),
        cursor: number(row, 3),
        due: time(4),
        failing_since: time(5),
    }
}

/// A statement whose conditions depend on the query.
#[derive(Default)]
struct Filter {
    sql: String,
    values: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Filter {
    /// Adds `clause`, with the value in place of its `?`, if there is one.
    fn add(
        &mut self,
        clause: &str,
        value: Option<impl ToSql + Send + Sync + 'static>,
    ) -> &mut Self {
        if let Some(value) = value {
            self.values.push(Box::new(value));
            self.sql += &clause.replacen('?', &format!("${}", self.values.len()), 1);
        }
        self
    }

    async fn rows(&self, database: &Database, select: &str) -> Result<Vec<Row>, StoreError> {
        let values: Vec<_> = self.values.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect();
        database.readers.query(&format!("{select}{}", self.sql), &values).await
    }
}

#[async_trait]
impl Store for Database {
    fn replica(&self) -> Option<&dyn Replica> {
        Some(self)
    }

    async fn commit(&self, write: &Write) -> Result<(), StoreError> {
        let write = &Encoded::new(write)?;
        let (message, content) =
            write.message.map(|(key, content)| (hex::encode(key), hex::encode(content))).unzip();
        let term = if let Lease::Unbroken(term) = write.lease { Some(term) } else { None };
        self.writer
            .write(Change::Task {
                write,
                message,
                content,
                needs_lease: write.lease != Lease::Unneeded,
                term,
            })
            .await
            .map(drop)
    }

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError> {
        let rows = self
            .readers
            .query("SELECT head FROM countersign_tasks WHERE id = $1", &[&sought(task_id)])
            .await?;
        rows.first().map(|row| decode(row.get(0))).transpose()
    }

    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let sql = "SELECT entry FROM (
                       SELECT seq, entry, sum(octet_length(entry)) OVER (ORDER BY seq) - octet_length(entry) AS earlier
                       FROM countersign_log WHERE task = (SELECT n FROM countersign_tasks WHERE id = $1) AND seq > $2 AND seq <= $3) AS page
                   WHERE earlier <= $4 ORDER BY seq";
        let [after, last] = [after, last].map(|seq| seq.min(MAX_SEQ) as i64);
        self.readers
            .query(sql, &[&sought(task_id), &after, &last, &bound(max_bytes)])
            .await?
            .iter()
            .map(|row| decode(row.get(0)))
            .collect()
    }

    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError> {
        let sql = "SELECT (SELECT id FROM countersign_tasks WHERE n = task), content FROM countersign_messages WHERE key = $1";
        let rows = self.readers.query(sql, &[&&key[..]]).await?;
        Ok(rows
            .first()
            .map(|row| (row.get(0), row.get::<_, &[u8]>(1).try_into().unwrap_or_default())))
    }

    async fn list(&self, query: Query) -> Result<Page, StoreError> {
        let mut filter = Filter::default();
        filter
            .add(
                &format!(" FROM countersign_tasks WHERE state <> {HIDDEN} AND tenant = ?"),
                Some(sought(&query.tenant)),
            )
            .add(" AND owner = ?", query.owner.as_deref().map(sought))
            .add(" AND context = ?", query.context_id.as_deref().map(sought))
            .add(
                if query.state.is_some_and(|it| !it.is_terminal()) {
                    " AND open AND state = ?"
                } else {
                    " AND state = ?"
                },
                query.state.map(|it| it as i64),
            )
            .add(" AND updated >= ?", query.updated_from.map(Timestamp::as_millis));
        let total = number(&filter.rows(self, "SELECT count(*)").await?[0], 0);
        let (updated, id) = query.after.unzip();
        filter
            .add(" AND (updated, n) < (?", updated.map(Timestamp::as_millis))
            .add(
                ", coalesce((SELECT n FROM countersign_tasks WHERE id = ?), 0))",
                id.as_deref().map(sought),
            )
            .add(" ORDER BY updated DESC, n DESC LIMIT ?", Some(bound(query.limit)));
        let heads = filter
            .rows(self, "SELECT head")
            .await?
            .iter()
            .map(|row| decode(row.get(0)))
            .collect::<Result<_, _>>()?;
        Ok(Page { heads, total })
    }

    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        self.turns_to_resume().await
    }

    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError> {
        let rows = self
            .readers
            .query("SELECT id FROM countersign_tasks WHERE open LIMIT $1", &[&bound(limit)])
            .await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(Change::Remove { before: before.as_millis(), limit }).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError> {
        let rows = self.readers.query("SELECT timer, id FROM countersign_tasks WHERE timer IS NOT NULL ORDER BY timer LIMIT $1", &[&bound(limit)]).await?;
        Ok(rows.iter().map(|row| (Timestamp::from_millis(row.get(0)), row.get(1))).collect())
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let rows = self
            .readers
            .query("SELECT version, value FROM countersign_records WHERE key = $1", &[&sought(key)])
            .await?;
        rows.first()
            .map(|row| Ok(Record { version: number(row, 0), value: decode(row.get(1))? }))
            .transpose()
    }

    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let sql =
            "SELECT key FROM countersign_records WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let rows =
            self.readers.query(sql, &[&sought(after), &sought(before), &bound(limit)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError> {
        let rows = self.readers.query("SELECT due, key, version FROM countersign_records WHERE due IS NOT NULL ORDER BY due LIMIT $1", &[&bound(limit)]).await?;
        Ok(rows
            .iter()
            .map(|row| DueRecord {
                at: Timestamp::from_millis(row.get(0)),
                key: row.get(1),
                version: number(row, 2),
            })
            .collect())
    }

    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError> {
        self.writer.write(Change::Apart(&Records::new(records, audit)?)).await.map(drop)
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError> {
        let (further, order) =
            if query.newest_first { (" AND n < ?", "DESC") } else { (" AND n > ?", "ASC") };
        let mut filter = Filter::default();
        match query.coverage {
            None => {}
            Some(Coverage::None) => filter.sql += " AND checkpoint IS NULL",
            Some(Coverage::By(number)) => {
                _ = filter.add(" AND checkpoint = ?", Some(number as i64))
            }
            Some(Coverage::Beyond(last)) => {
                _ = filter.add(
                    " AND (checkpoint IS NULL OR checkpoint < 1 OR checkpoint > ?)",
                    Some(last as i64),
                )
            }
        }
        filter
            .add(" AND task = ?", query.task_id.as_deref().map(sought))
            .add(" AND tenant = ?", query.tenant.as_deref().map(sought))
            .add(" AND kind = ?", query.kind.as_deref().map(sought))
            .add(
                " AND strpos(lower(record COLLATE \"C\"), lower(?::text COLLATE \"C\")) > 0",
                query.contains.as_deref().map(sought),
            )
            .add(further, query.after.map(|it| it as i64))
            .add(&format!(" ORDER BY n {order} LIMIT ?"), Some(bound(query.limit)));
        let rows = filter
            .rows(self, "SELECT n, checkpoint, record FROM countersign_audit WHERE true")
            .await?;
        Ok(rows
            .iter()
            .map(|row| AuditRow {
                number: number(row, 0),
                checkpoint: row.get::<_, Option<i64>>(1).map(|it| it as u64),
                text: row.get(2),
            })
            .collect())
    }

    async fn checkpoint(&self, wanted: Option<u64>) -> Result<Option<Checkpoint>, StoreError> {
        let sql = "SELECT number, statement FROM countersign_checkpoints WHERE number = coalesce($1, (SELECT max(number) FROM countersign_checkpoints))";
        let rows = self.readers.query(sql, &[&wanted.map(|it| it as i64)]).await?;
        Ok(rows.first().map(|row| Checkpoint { number: number(row, 0), statement: row.get(1) }))
    }

    async fn put_checkpoint(
        &self,
        Checkpoint { number, statement }: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError> {
        self.writer
            .write(Change::Checkpoint { number, statement: &statement, rows: &rows })
            .await
            .map(drop)
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError> {
        Ok(self
            .readers
            .query(&format!("{WEBHOOKS} WHERE t.id = $1 ORDER BY h.id"), &[&sought(task_id)])
            .await?
            .iter()
            .map(webhook)
            .collect())
    }

    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError> {
        Ok(self
            .readers
            .query(
                &format!("{WEBHOOKS} WHERE due IS NOT NULL ORDER BY due LIMIT $1"),
                &[&bound(limit)],
            )
            .await?
            .iter()
            .map(webhook)
            .collect())
    }

    async fn save_delivery(
        &self,
        Webhook { task_id, id, sealed, cursor, due, failing_since }: Webhook,
    ) -> Result<(), StoreError> {
        let (due, failing_since) =
            (due.unwrap_or_default().as_millis(), failing_since.map(Timestamp::as_millis));
        self.writer
            .write(Change::Delivery {
                task: &task_id,
                id: &id,
                sealed: &sealed,
                cursor,
                due,
                failing_since,
            })
            .await
            .map(drop)
    }
}
