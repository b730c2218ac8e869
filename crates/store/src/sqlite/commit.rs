//! The rules of a task's commit. PostgreSQL has the same rules in `countersign_commit`.

use countersign_engine::store::StoreError;
use rusqlite::{Connection, OptionalExtension, params};

use super::counts::{CountChanges, Counted};
use super::error::QueryError;
use super::writer::Deferred;
use super::{audit, log, message_index, records, webhooks};
use crate::encoded::EncodedWrite;

/// Applies one task's write. It checks every condition before it changes anything, so a refusal
/// needs no rollback.
pub(super) fn apply(
    db: &Connection,
    Deferred { messages, counts }: &mut Deferred,
    write: &EncodedWrite,
) -> Result<(), QueryError> {
    if let Some((key, _)) = write.message
        && messages.is_taken(db, key)?
    {
        return Err(StoreError::DuplicateMessage.into());
    }
    if let Some(max) = write.max_open
        && counts.open(db, &write.tenant, &write.owner)? >= max.into()
    {
        return Err(StoreError::TooManyOpen(max as usize).into());
    }
    records::check_versions(db, &write.records_and_audit.records)?;
    let is_new_task = write.version == 1;
    let inline_log = log::inline(write);
    let task = if is_new_task {
        insert_head(db, write, inline_log.as_deref())?
    } else {
        update_head(db, counts, write)?
    };
    let task = task.ok_or(StoreError::HeadChanged)?;
    counts.add(counted(write), 1);

    if write.replaces_log {
        log::clear(db, task)?;
    }
    if inline_log.is_none() {
        log::append(db, task, write)?;
    }
    if let Some((key, _)) = write.message {
        messages.add(db, key, task, is_new_task)?;
    }
    webhooks::apply(db, task, write)?;
    records::apply(db, &write.records_and_audit.records, Some(task))?;
    audit::append(db, &write.records_and_audit.audit)?;
    if write.holds_records && !write.open {
        records::delete_at_task_end(db, task)?;
    }
    Ok(())
}

/// Stores a new task's head. Returns its row number, or `None` if its id is taken.
fn insert_head(
    db: &Connection,
    write: &EncodedWrite,
    inline_log: Option<&str>,
) -> rusqlite::Result<Option<i64>> {
    let message = write.message.map(message_index::encode);
    let sql = "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let inserted = db.prepare_cached(sql)?.execute(params![
        write.id,
        write.tenant,
        write.owner,
        write.context,
        write.version,
        write.seq as i64,
        write.state,
        write.open,
        write.updated,
        write.timer,
        message.as_slice().as_flattened(),
        write.head,
        inline_log,
    ])?;
    Ok((inserted == 1).then(|| db.last_insert_rowid()))
}

fn counted(write: &EncodedWrite) -> Counted<'_> {
    let EncodedWrite { tenant, owner, state, updated, .. } = write;
    Counted { tenant, owner, state: *state, updated: *updated }
}

/// Replaces a task's head, and stops counting the old one. Returns its row number, or `None` unless
/// the stored version is one less.
fn update_head(
    db: &Connection,
    counts: &mut CountChanges,
    write: &EncodedWrite,
) -> rusqlite::Result<Option<i64>> {
    let sql = "SELECT n, state, updated, messages FROM tasks WHERE id = ? AND version = ?";
    let mut find = db.prepare_cached(sql)?;
    let stored: Option<(i64, i64, i64, Vec<u8>)> =
        find.query_row(params![write.id, write.version - 1], |row| row.try_into()).optional()?;
    let Some((task, state, updated, mut messages)) = stored else { return Ok(None) };
    if let Some(message) = write.message {
        messages.extend(message_index::encode(message));
    }
    let sql = "UPDATE tasks
               SET version = ?, seq = ?, state = ?, open = ?, updated = ?, timer = ?,
                   messages = ?, head = ?
               WHERE n = ?";
    db.prepare_cached(sql)?.execute(params![
        write.version,
        write.seq as i64,
        write.state,
        write.open,
        write.updated,
        write.timer,
        messages,
        write.head,
        task,
    ])?;
    counts.add(Counted { state, updated, ..counted(write) }, -1);
    Ok(Some(task))
}
