//! The audit trail and its checkpoints.

use countersign_engine::store::{AuditQuery, AuditRow, Checkpoint, Coverage, StoreError};
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::Fault;
use super::reads::{all, conditions};

pub(super) fn append(db: &Connection, records: &[String]) -> rusqlite::Result<()> {
    records.iter().try_for_each(|it| {
        db.prepare_cached("INSERT INTO audit (record) VALUES (?)")?.execute([it]).map(drop)
    })
}

pub(super) fn find(db: &Connection, query: &AuditQuery) -> Result<Vec<AuditRow>, Fault> {
    let (further, order) = if query.newest_first { ("n < ?", "DESC") } else { ("n > ?", "ASC") };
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
        (further, query.after.map(|it| (it as i64).into())),
        coverage,
    ]);
    values.push((query.limit as i64).into());
    let sql = format!(
        "SELECT n, checkpoint, record FROM audit WHERE true{filter} ORDER BY n {order} LIMIT ?"
    );
    all(db, &sql, params_from_iter(values), |row| {
        let checkpoint = row.get::<_, Option<i64>>(1)?.map(|it| it as u64);
        Ok(AuditRow { number: row.get::<_, i64>(0)? as u64, checkpoint, text: row.get(2)? })
    })
}

pub(super) fn checkpoint(
    db: &Connection,
    number: Option<u64>,
) -> Result<Option<Checkpoint>, Fault> {
    let sql = "SELECT number, statement FROM checkpoints WHERE number = coalesce(?, (SELECT max(number) FROM checkpoints))";
    let read =
        |row: &Row| Ok(Checkpoint { number: row.get::<_, i64>(0)? as u64, statement: row.get(1)? });
    Ok(all(db, sql, [number.map(|it| it as i64)], read)?.pop())
}

pub(super) fn put_checkpoint(
    db: &Connection,
    checkpoint: &Checkpoint,
    rows: &[u64],
) -> Result<(), Fault> {
    let number = checkpoint.number as i64;
    if db
        .prepare_cached("INSERT OR IGNORE INTO checkpoints VALUES (?, ?)")?
        .execute(params![number, checkpoint.statement])?
        == 0
    {
        return Err(StoreError::RecordChanged.into());
    }
    let mut cover = db.prepare_cached("UPDATE audit SET checkpoint = ? WHERE n = ?")?;
    Ok(rows.iter().try_for_each(|row| cover.execute([number, *row as i64]).map(drop))?)
}
