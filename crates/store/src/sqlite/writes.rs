//! The statements that change the database. Each checks all of its conditions before it writes.

use countersign_engine::store::{Lifetime, StoreError, Webhook};
use countersign_protocol::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::messages::{self, Filer};
use super::reads::all;
use super::{Fault, audit, log_key};
use crate::encoded::{Encoded, EncodedRecord, EncodedWebhook, MAX_SEQ, OPEN_STATES, Records};

/// Half a page, so that a task's row needs no second one.
const SHORT_LOG_BYTES: usize = 2048;

pub(super) fn commit(db: &Connection, filer: &mut Filer, write: &Encoded) -> Result<(), Fault> {
    if let Some((key, _)) = write.message
        && filer.is_taken(db, key)?
    {
        return Err(StoreError::DuplicateMessage.into());
    }
    if let Some(max) = write.max_open
        && open_tasks(db, write)? >= max.into()
    {
        return Err(StoreError::TooManyOpen(max as usize).into());
    }
    check_records(db, &write.apart)?;
    let short_log = short_log(write);
    let task = put_head(db, write, short_log.as_deref())?.ok_or(StoreError::HeadChanged)?;
    if write.replaces_log {
        remove_log(db, task)?;
        db.prepare_cached("UPDATE tasks SET short_log = NULL WHERE n = ?")?.execute([task])?;
    }
    if short_log.is_none() {
        let mut append = db.prepare_cached("INSERT INTO log VALUES (?, ?)")?;
        for (seq, entry) in (write.seq + 1 - write.entries.len() as u64..).zip(&write.entries) {
            append.execute(params![log_key(task, seq), entry])?;
        }
    }
    if let Some((key, _)) = write.message {
        filer.add(db, key, task, write.version == 1)?;
    }
    update_outbox(db, write, task)?;
    put_records(db, &write.apart, Some(task))?;
    if write.holds_records && !write.open {
        db.prepare_cached("DELETE FROM records WHERE holder = ? AND NOT outlasts")?
            .execute([task])?;
    }
    Ok(())
}

/// Such a task is one row to write and one to read, and its log never grows.
fn short_log(write: &Encoded) -> Option<String> {
    let is_whole = write.version == 1 && !write.open && !write.replaces_log;
    let is_small = || write.entries.iter().map(String::len).sum::<usize>() <= SHORT_LOG_BYTES;
    (is_whole && is_small()).then(|| write.entries.join("\n"))
}

fn open_tasks(db: &Connection, write: &Encoded) -> rusqlite::Result<i64> {
    let [working, input, auth] = OPEN_STATES;
    let sql = "SELECT coalesce(sum(tasks), 0) FROM counts WHERE tenant = ? AND owner = ? AND state IN (?, ?, ?)";
    db.prepare_cached(sql)?
        .query_row(params![write.tenant, write.owner, working, input, auth], |row| row.get(0))
}

fn count(
    db: &Connection,
    tenant: &str,
    owner: &str,
    state: i64,
    change: i64,
) -> rusqlite::Result<()> {
    let sql =
        "INSERT INTO counts VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET tasks = tasks + ?4";
    db.prepare_cached(sql)?.execute(params![tenant, owner, state, change]).map(drop)
}

/// Returns the task's row number, or nothing if the stored head is not the one expected.
fn put_head(
    db: &Connection,
    write: &Encoded,
    short_log: Option<&str>,
) -> rusqlite::Result<Option<i64>> {
    let Encoded { id, tenant, owner, context, version, state, open, updated, timer, head, .. } =
        write;
    let (seq, message) = (write.seq as i64, write.message.map(messages::encode));
    let message = message.as_slice().as_flattened();
    if *version == 1 {
        let sql =
            "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        if db.prepare_cached(sql)?.execute(params![
            id, tenant, owner, context, version, seq, state, open, updated, timer, message, head,
            short_log
        ])? == 0
        {
            return Ok(None);
        }
        let task = db.last_insert_rowid();
        return count(db, tenant, owner, *state, 1).map(|()| Some(task));
    }
    let mut find =
        db.prepare_cached("SELECT n, state, messages FROM tasks WHERE id = ? AND version = ?")?;
    let stored: Option<(i64, i64, Vec<u8>)> =
        find.query_row(params![id, version - 1], |row| row.try_into()).optional()?;
    let Some((task, earlier_state, messages)) = stored else { return Ok(None) };
    let sql = "UPDATE tasks SET version = ?, seq = ?, state = ?, open = ?, updated = ?, timer = ?, messages = ?, head = ? WHERE n = ?";
    db.prepare_cached(sql)?.execute(params![
        version,
        seq,
        state,
        open,
        updated,
        timer,
        [&messages, message].concat(),
        head,
        task
    ])?;
    if earlier_state != *state {
        count(db, tenant, owner, earlier_state, -1)?;
        count(db, tenant, owner, *state, 1)?;
    }
    Ok(Some(task))
}

fn update_outbox(db: &Connection, write: &Encoded, task: i64) -> rusqlite::Result<()> {
    for EncodedWebhook { id, sealed, cursor } in &write.webhooks {
        let put = "INSERT INTO webhooks VALUES (?1, ?2, ?3, ?4, NULL, NULL) ON CONFLICT DO UPDATE SET sealed = ?3, due = NULL, failing_since = NULL";
        match sealed {
            Some(sealed) => db.prepare_cached(put)?.execute(params![task, id, sealed, cursor])?,
            None => db
                .prepare_cached("DELETE FROM webhooks WHERE task = ? AND id = ?")?
                .execute(params![task, id])?,
        };
    }
    if write.has_webhooks {
        db.prepare_cached(
            "UPDATE webhooks SET due = ? WHERE task = ? AND due IS NULL AND cursor < ?",
        )?
        .execute([write.updated, task, write.seq as i64])?;
    }
    Ok(())
}

pub(super) fn check_records(db: &Connection, apart: &Records) -> Result<(), Fault> {
    for (key, expected) in apart.records.iter().filter_map(|it| Some((&it.key, it.expected?))) {
        let version: Option<i64> = db
            .prepare_cached("SELECT version FROM records WHERE key = ?")?
            .query_row([key], |row| row.get(0))
            .optional()?;
        if version.unwrap_or(0) as u64 != expected {
            return Err(StoreError::RecordChanged.into());
        }
    }
    Ok(())
}

pub(super) fn put_records(
    db: &Connection,
    apart: &Records,
    task: Option<i64>,
) -> rusqlite::Result<()> {
    for EncodedRecord { key, value, deletes, life, due, .. } in &apart.records {
        let put = "INSERT INTO records VALUES (?1, (SELECT version + 1 FROM deleted_records), ?2, ?3, ?4, ?5)
                   ON CONFLICT (key) DO UPDATE SET version = version + 1, value = ?2, holder = ?3, outlasts = ?4, due = ?5";
        if value.is_some() {
            db.prepare_cached(put)?.execute(params![
                key,
                value,
                task.filter(|_| *life != Lifetime::Own),
                *life == Lifetime::WithTask,
                due
            ])?;
        } else if *deletes {
            db.prepare_cached("DELETE FROM records WHERE key = ?")?.execute([key])?;
        }
    }
    audit::append(db, &apart.audit)
}

pub(super) fn save_delivery(db: &Connection, webhook: &Webhook) -> Result<(), Fault> {
    let sql = "UPDATE webhooks SET cursor = ?4, due = CASE WHEN ?4 < tasks.seq THEN ?5 END, failing_since = ?6
               FROM tasks WHERE tasks.id = ?1 AND task = tasks.n AND webhooks.id = ?2 AND sealed = ?3 AND cursor <= ?4";
    let Webhook { task_id, id, sealed, cursor, due, failing_since } = webhook;
    let (due, failing_since) =
        (due.unwrap_or_default().as_millis(), failing_since.map(Timestamp::as_millis));
    db.prepare_cached(sql)?.execute(params![
        task_id,
        id,
        sealed,
        *cursor as i64,
        due,
        failing_since
    ])?;
    Ok(())
}

fn remove_log(db: &Connection, task: i64) -> rusqlite::Result<usize> {
    db.prepare_cached("DELETE FROM log WHERE key BETWEEN ? AND ?")?
        .execute([log_key(task, 0), log_key(task, MAX_SEQ)])
}

pub(super) fn remove_ended(
    db: &Connection,
    filer: &mut Filer,
    before: Timestamp,
    limit: usize,
) -> Result<usize, Fault> {
    let sql = "SELECT n, tenant, owner, state, messages FROM counts CROSS JOIN tasks INDEXED BY tasks_by_state USING (tenant, owner, state)
               WHERE counts.state NOT IN (?, ?, ?) AND updated < ? AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = n AND due IS NOT NULL) LIMIT ?";
    let [working, input, auth] = OPEN_STATES;
    let ended: Vec<(i64, String, String, i64, Vec<u8>)> =
        all(db, sql, [working, input, auth, before.as_millis(), limit as i64], |row| {
            Ok(row.try_into()?)
        })?;
    for (task, tenant, owner, state, messages) in &ended {
        for sql in [
            "DELETE FROM webhooks WHERE task = ?",
            "DELETE FROM records WHERE holder = ?",
            "DELETE FROM tasks WHERE n = ?",
        ] {
            db.prepare_cached(sql)?.execute([task])?;
        }
        filer.remove(db, messages)?;
        remove_log(db, *task)?;
        count(db, tenant, owner, *state, -1)?;
    }
    Ok(ended.len())
}
