//! [`AuditStore`] on SQLite, and appending to the audit trail.

use async_trait::async_trait;
use countersign_engine::store::{
    AuditQuery, AuditRow, AuditStore, Checkpoint, Coverage, StoreError,
};
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::database::Database;
use super::error::QueryError;
use super::sql::{conditions, select, unsigned};

#[async_trait]
impl AuditStore for Database {
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError> {
        self.scan(move |db| find(db, &query)).await
    }

    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError> {
        let sql = "SELECT number, statement FROM checkpoints
                   WHERE number = coalesce(?, (SELECT max(number) FROM checkpoints))";
        let number = number.map(|number| number as i64);
        let read = |row: &Row| Ok(Checkpoint { number: unsigned(row, 0)?, statement: row.get(1)? });
        self.read(|db| Ok(select(db, sql, [number], read)?.pop()))
    }

    async fn put_checkpoint(
        &self,
        checkpoint: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError> {
        self.writer.write(move |db| put_checkpoint(db, &checkpoint, &rows)).await
    }
}

pub(super) fn append(db: &Connection, audit: &[String]) -> rusqlite::Result<()> {
    for record in audit {
        db.prepare_cached("INSERT INTO audit (record) VALUES (?)")?.execute([record])?;
    }
    Ok(())
}

fn find(db: &Connection, query: &AuditQuery) -> Result<Vec<AuditRow>, QueryError> {
    let (next_page, order) = if query.newest_first { ("n < ?", "DESC") } else { ("n > ?", "ASC") };
    let coverage = match query.coverage {
        None => ("", None),
        Some(Coverage::None) => ("checkpoint IS ?", Some(Sql::Null)),
        Some(Coverage::By(number)) => ("checkpoint = ?", Some((number as i64).into())),
        Some(Coverage::Beyond(last)) => {
            ("coalesce(checkpoint, 0) NOT BETWEEN 1 AND ?", Some((last as i64).into()))
        }
    };
    let (filter, mut values) = conditions([
        ("task = ?", query.task_id.clone().map(Sql::from)),
        ("tenant = ?", query.tenant.clone().map(Sql::from)),
        ("kind = ?", query.kind.clone().map(Sql::from)),
        ("instr(lower(record), lower(?))", query.contains.clone().map(Sql::from)),
        (next_page, query.after.map(|number| (number as i64).into())),
        coverage,
    ]);
    values.push((query.limit as i64).into());
    let sql = format!(
        "SELECT n, checkpoint, record FROM audit WHERE true{filter} ORDER BY n {order} LIMIT ?"
    );
    select(db, &sql, params_from_iter(values), |row| {
        let checkpoint = row.get::<_, Option<i64>>(1)?.map(|number| number as u64);
        Ok(AuditRow { number: unsigned(row, 0)?, checkpoint, text: row.get(2)? })
    })
}

fn put_checkpoint(
    db: &Connection,
    checkpoint: &Checkpoint,
    rows: &[u64],
) -> Result<(), QueryError> {
    let number = checkpoint.number as i64;
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO checkpoints VALUES (?, ?)")?;
    if insert.execute(params![number, checkpoint.statement])? == 0 {
        return Err(StoreError::RecordChanged.into());
    }
    let mut cover = db.prepare_cached("UPDATE audit SET checkpoint = ? WHERE n = ?")?;
    Ok(rows.iter().try_for_each(|row| cover.execute([number, *row as i64]).map(drop))?)
}
