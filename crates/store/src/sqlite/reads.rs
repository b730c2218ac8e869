//! The queries.

use countersign_engine::store::{
    DueRecord, HeadWithLog, Page, Query, Record, UnownedTurn, Webhook,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::{TaskState, Timestamp};
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, Params, Row, params_from_iter};
use serde::de::DeserializeOwned;

use super::{Fault, SHORT_LOG, log_key};
use crate::codec::decode;
use crate::encoded::{HIDDEN, MAX_SEQ};

pub(super) fn all<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl Fn(&Row) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

/// ` AND CONDITION` for each filter that has a value, and those values.
pub(super) fn conditions<const N: usize>(filters: [(&str, Option<Sql>); N]) -> (String, Vec<Sql>) {
    filters
        .into_iter()
        .filter_map(|(condition, value)| Some((format!(" AND {condition}"), value?)))
        .unzip()
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, Fault> {
    Ok(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)
}

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, Fault> {
    Ok(decode(text(row, column)?)?)
}

pub(super) fn head(db: &Connection, task_id: &str) -> Result<Option<Head>, Fault> {
    Ok(all(db, "SELECT head FROM tasks WHERE id = ?", [task_id], |row| json(row, 0))?.pop())
}

pub(super) fn log(
    db: &Connection,
    task_id: &str,
    after: u64,
    last: u64,
    max_bytes: usize,
) -> Result<Vec<Entry>, Fault> {
    let mut find = db.prepare_cached("SELECT n, short_log FROM tasks WHERE id = ?")?;
    let mut found =
        find.query_and_then([task_id], |row| entries(db, row, after, last, max_bytes))?;
    found.next().unwrap_or(Ok(Vec::new()))
}

pub(super) fn head_with_log(db: &Connection, task_id: &str) -> Result<Option<HeadWithLog>, Fault> {
    let read = |row: &Row| {
        let head: Head = json(row, 2)?;
        let log = (head.seq <= SHORT_LOG).then(|| entries(db, row, 0, head.seq, usize::MAX));
        Ok((head, log.transpose()?))
    };
    db.prepare_cached("SELECT n, short_log, head FROM tasks WHERE id = ?")?
        .query_and_then([task_id], read)?
        .next()
        .transpose()
}

/// `task` starts with `n` and `short_log`. Its statement is still open, so the log shares its lock
/// and its snapshot.
fn entries(
    db: &Connection,
    task: &Row,
    after: u64,
    last: u64,
    max_bytes: usize,
) -> Result<Vec<Entry>, Fault> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut take = |entry: &str| {
        entries.push(decode(entry)?);
        bytes += entry.len();
        Ok::<_, Fault>(bytes <= max_bytes)
    };
    let [after, last] = [after, last].map(|seq| seq.min(MAX_SEQ));
    if let Some(log) = task.get_ref(1)?.as_str_or_null().map_err(rusqlite::Error::from)? {
        let mut lines = log.split('\n').take(last as usize).skip(after as usize);
        while let Some(line) = lines.next()
            && take(line)?
        {}
    } else {
        let (task, sql) =
            (task.get(0)?, "SELECT entry FROM log WHERE key > ? AND key <= ? ORDER BY key");
        let mut select = db.prepare_cached(sql)?;
        let mut rows = select.query([log_key(task, after), log_key(task, last)])?;
        while let Some(row) = rows.next()?
            && take(text(row, 0)?)?
        {}
    }
    Ok(entries)
}

pub(super) fn list(db: &Connection, query: &Query) -> Result<Page, Fault> {
    // One snapshot for all, so that the count agrees with the page.
    let db = &db.unchecked_transaction()?;
    let (filter, values) = conditions([
        ("tenant = ?", Some(Sql::from(query.tenant.clone()))),
        ("owner = ?", query.owner.clone().map(Sql::from)),
        ("state = ?", query.state.map(|state| Sql::from(state as i64))),
    ]);
    let sql = format!(
        "SELECT state, sum(tasks) FROM counts WHERE state <> {HIDDEN} AND tasks > 0{filter} GROUP BY state"
    );
    let states: Vec<(i64, i64)> =
        all(db, &sql, params_from_iter(values), |row| Ok(row.try_into()?))?;
    // The planner has no statistics, so the index is named. Each state is a range of its own.
    let (index, ranges) = match (&query.owner, &query.context_id) {
        (Some(_), Some(_)) => (
            format!("tasks_by_context WHERE state <> {HIDDEN}"),
            vec![query.state.map(|it| it as i64)],
        ),
        (owner, _) => {
            let index = if owner.is_some() {
                "tasks_by_state WHERE true"
            } else {
                "open_tasks WHERE open = 1"
            };
            (index.into(), states.iter().map(|it| Some(it.0)).collect())
        }
    };
    let must_count = query.context_id.is_some() || query.updated_from.is_some();
    let (mut total, mut latest) =
        (if must_count { 0 } else { states.iter().map(|it| it.1).sum() }, Vec::<(i64, i64)>::new());
    for state in ranges {
        let (filter, mut values) = conditions([
            ("tenant = ?", Some(Sql::from(query.tenant.clone()))),
            ("owner = ?", query.owner.clone().map(Sql::from)),
            ("context = ?", query.context_id.clone().map(Sql::from)),
            ("state = ?", state.map(Sql::from)),
            ("updated >= ?", query.updated_from.map(|from| Sql::from(from.as_millis()))),
        ]);
        let mut from = format!("FROM tasks INDEXED BY {index}{filter}");
        if must_count {
            total += db
                .prepare_cached(&format!("SELECT count(*) {from}"))?
                .query_row(params_from_iter(&values), |row| row.get::<_, i64>(0))?;
        }
        if let Some((updated, id)) = &query.after {
            from += " AND (updated, n) < (?, coalesce((SELECT n FROM tasks WHERE id = ?), 0))";
            values.extend([updated.as_millis().into(), id.clone().into()]);
        }
        values.push((query.limit as i64).into());
        let sql = format!("SELECT updated, n {from} ORDER BY updated DESC, n DESC LIMIT ?");
        latest.extend(all(db, &sql, params_from_iter(values), |row| {
            Ok(<(i64, i64)>::try_from(row)?)
        })?);
    }
    latest.sort_unstable_by(|a, b| b.cmp(a));
    let mut heads = Vec::new();
    for (_, task) in latest.into_iter().take(query.limit) {
        heads.extend(all(db, "SELECT head FROM tasks WHERE n = ?", [task], |row| {
            json::<Head>(row, 0)
        })?);
    }
    Ok(Page { heads, total: total as u64 })
}

pub(super) fn running(db: &Connection) -> Result<Vec<UnownedTurn>, Fault> {
    let sql =
        "SELECT id, head ->> 'epoch' FROM tasks INDEXED BY open_tasks WHERE open = 1 AND state = ?";
    all(db, sql, [TaskState::Working as i64], |row| {
        Ok(UnownedTurn { task_id: row.get(0)?, epoch: row.get::<_, i64>(1)? as u64 })
    })
}

pub(super) fn open_tasks(db: &Connection, limit: usize) -> Result<Vec<String>, Fault> {
    all(
        db,
        "SELECT id FROM tasks INDEXED BY open_tasks WHERE open = 1 LIMIT ?",
        [limit as i64],
        |row| Ok(row.get(0)?),
    )
}

pub(super) fn timers(db: &Connection, limit: usize) -> Result<Vec<(Timestamp, String)>, Fault> {
    let sql = "SELECT timer, id FROM tasks WHERE timer IS NOT NULL ORDER BY timer LIMIT ?";
    all(db, sql, [limit as i64], |row| Ok((Timestamp::from_millis(row.get(0)?), row.get(1)?)))
}

pub(super) fn due_records(db: &Connection, limit: usize) -> Result<Vec<DueRecord>, Fault> {
    let sql = "SELECT due, key, version FROM records WHERE due IS NOT NULL ORDER BY due LIMIT ?";
    all(db, sql, [limit as i64], |row| {
        Ok(DueRecord {
            at: Timestamp::from_millis(row.get(0)?),
            key: row.get(1)?,
            version: row.get::<_, i64>(2)? as u64,
        })
    })
}

pub(super) fn record(db: &Connection, key: &str) -> Result<Option<Record>, Fault> {
    let read =
        |row: &Row| Ok(Record { version: row.get::<_, i64>(0)? as u64, value: json(row, 1)? });
    Ok(all(db, "SELECT version, value FROM records WHERE key = ?", [key], read)?.pop())
}

pub(super) fn record_keys(
    db: &Connection,
    after: &str,
    before: &str,
    limit: usize,
) -> Result<Vec<String>, Fault> {
    let sql = "SELECT key FROM records WHERE key > ? AND key < ? ORDER BY key LIMIT ?";
    all(db, sql, (after, before, limit as i64), |row| Ok(row.get(0)?))
}

const WEBHOOKS: &str = "SELECT tasks.id, webhooks.id, sealed, cursor, due, failing_since FROM webhooks JOIN tasks ON n = task";

fn webhook(row: &Row) -> Result<Webhook, Fault> {
    let time = |column| row.get::<_, Option<i64>>(column).map(|it| it.map(Timestamp::from_millis));
    Ok(Webhook {
        task_id: row.get(0)?,
        id: row.get(1)?,
        sealed: row.get(2)?,
        cursor: row.get::<_, i64>(3)? as u64,
        due: time(4)?,
        failing_since: time(5)?,
    })
}

pub(super) fn webhooks(db: &Connection, task_id: &str) -> Result<Vec<Webhook>, Fault> {
    all(db, &format!("{WEBHOOKS} WHERE tasks.id = ? ORDER BY webhooks.id"), [task_id], webhook)
}

pub(super) fn pending_webhooks(db: &Connection, limit: usize) -> Result<Vec<Webhook>, Fault> {
    all(
        db,
        &format!("{WEBHOOKS} WHERE due IS NOT NULL ORDER BY due LIMIT ?"),
        [limit as i64],
        webhook,
    )
}
