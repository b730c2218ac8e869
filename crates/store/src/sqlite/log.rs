//! Tasks' logs.
//!
//! A log is normally a range of rows in the `log` table. A small task that ends in its first commit
//! has its log inline instead, in its own row's `short_log`, an entry a line. Such a task is one
//! row to write and one to read, and since it has ended, its log never grows.

use countersign_engine::Entry;
use rusqlite::{Connection, Row, params};

use super::error::QueryError;
use super::sql::text;
use crate::codec::decode;
use crate::encoded::{EncodedWrite, MAX_SEQ, SEQ_BITS};

/// The largest inline log. It is half a page, so that the task's row needs no overflow page.
const MAX_INLINE_BYTES: usize = 2048;

/// An entry's key in the `log` table. `task` is the task's row number.
fn key(task: i64, seq: u64) -> i64 {
    (task << SEQ_BITS) + seq as i64
}

/// The write's entries as an inline log, if they can be stored as one.
pub(super) fn inline(write: &EncodedWrite) -> Option<String> {
    let is_whole = write.version == 1 && !write.open && !write.replaces_log;
    let is_small = || write.entries.iter().map(String::len).sum::<usize>() <= MAX_INLINE_BYTES;
    (is_whole && is_small()).then(|| write.entries.join("\n"))
}

pub(super) fn append(db: &Connection, task: i64, write: &EncodedWrite) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO log VALUES (?, ?)")?;
    let first = write.seq + 1 - write.entries.len() as u64;
    for (seq, entry) in (first..).zip(&write.entries) {
        insert.execute(params![key(task, seq), entry])?;
    }
    Ok(())
}

/// Deletes a task's rows in the `log` table.
pub(super) fn delete_rows(db: &Connection, task: i64) -> rusqlite::Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM log WHERE key BETWEEN ? AND ?")?;
    delete.execute([key(task, 0), key(task, MAX_SEQ)]).map(drop)
}

/// Empties a task's log, wherever it is stored.
pub(super) fn clear(db: &Connection, task: i64) -> rusqlite::Result<()> {
    delete_rows(db, task)?;
    db.prepare_cached("UPDATE tasks SET short_log = NULL WHERE n = ?")?.execute([task]).map(drop)
}

/// Reads the entries numbered `after + 1..=last`, and stops once they pass `max_bytes`.
///
/// `task` is a row of `tasks` whose first columns are `n` and `short_log`. Its statement is still
/// open, so the log is read under the same lock and from the same snapshot.
pub(super) fn read(
    db: &Connection,
    task: &Row,
    after: u64,
    last: u64,
    max_bytes: usize,
) -> Result<Vec<Entry>, QueryError> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut push = |entry: &str| {
        entries.push(decode(entry)?);
        bytes += entry.len();
        Ok::<_, QueryError>(bytes > max_bytes)
    };
    let [after, last] = [after, last].map(|seq| seq.min(MAX_SEQ));
    if let Some(inline) = task.get_ref(1)?.as_str_or_null().map_err(rusqlite::Error::from)? {
        for line in inline.split('\n').take(last as usize).skip(after as usize) {
            let is_full = push(line)?;
            if is_full {
                break;
            }
        }
    } else {
        let task = task.get(0)?;
        let sql = "SELECT entry FROM log WHERE key > ? AND key <= ? ORDER BY key";
        let mut select = db.prepare_cached(sql)?;
        let mut rows = select.query([key(task, after), key(task, last)])?;
        while let Some(row) = rows.next()? {
            let is_full = push(text(row, 0)?)?;
            if is_full {
                break;
            }
        }
    }
    Ok(entries)
}
