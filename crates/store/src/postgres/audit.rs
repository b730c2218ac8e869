//! [`AuditStore`] on PostgreSQL.

use async_trait::async_trait;
use countersign_engine::store::{
    AuditQuery, AuditRow, AuditStore, Checkpoint, Coverage, StoreError,
};

use super::database::Database;
use super::sql::{Clauses, bigint, unsigned, without_nul};
use super::writer::Operation;

#[async_trait]
impl AuditStore for Database {
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError> {
        let (next_page, order) =
            if query.newest_first { (" AND n < ?", "DESC") } else { (" AND n > ?", "ASC") };
        let beyond = " AND (checkpoint IS NULL OR checkpoint < 1 OR checkpoint > ?)";
        let contains = r#" AND strpos(lower(record COLLATE "C"), lower(?::text COLLATE "C")) > 0"#;
        let mut clauses = Clauses::default();
        match query.coverage {
            None => &mut clauses,
            Some(Coverage::None) => clauses.push(" AND checkpoint IS NULL"),
            Some(Coverage::By(number)) => clauses.bind(" AND checkpoint = ?", Some(number as i64)),
            Some(Coverage::Beyond(last)) => clauses.bind(beyond, Some(last as i64)),
        };
        // Someone who reads the trail in order goes on from the last number, so none may turn up
        // behind that later. One task's records are committed in order anyway.
        if !query.newest_first && query.task_id.is_none() && query.coverage.is_none() {
            let settled = self.readers.query("SELECT countersign_settled_audit()", &[]).await?;
            clauses.bind(" AND n <= ?", Some(settled[0].get::<_, i64>(0)));
        }
        clauses
            .bind(" AND task = ?", query.task_id.as_deref().map(without_nul))
            .bind(" AND tenant = ?", query.tenant.as_deref().map(without_nul))
            .bind(" AND kind = ?", query.kind.as_deref().map(without_nul))
            .bind(contains, query.contains.as_deref().map(without_nul))
            .bind(next_page, query.after.map(|number| number as i64))
            .bind(&format!(" ORDER BY n {order} LIMIT ?"), Some(bigint(query.limit)));
        let select = "SELECT n, checkpoint, record FROM countersign_audit WHERE true";
        let rows = clauses.query(&self.readers, select).await?;
        let found = rows.iter().map(|row| AuditRow {
            number: unsigned(row, 0),
            checkpoint: row.get::<_, Option<i64>>(1).map(|number| number as u64),
            text: row.get(2),
        });
        Ok(found.collect())
    }

    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError> {
        let sql = "SELECT number, statement FROM countersign_checkpoints
                   WHERE number = coalesce($1, (SELECT max(number) FROM countersign_checkpoints))";
        let rows = self.readers.query(sql, &[&number.map(|number| number as i64)]).await?;
        Ok(rows.first().map(|row| Checkpoint { number: unsigned(row, 0), statement: row.get(1) }))
    }

    async fn put_checkpoint(
        &self,
        Checkpoint { number, statement }: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError> {
        let checkpoint = Operation::Checkpoint { number, statement: &statement, rows: &rows };
        self.writer.write(checkpoint).await.map(drop)
    }
}
