//! [`TaskStore`] on SQLite.

use async_trait::async_trait;
use countersign_engine::store::{
    Fingerprint, HeadWithLog, StoreError, TaskPage, TaskQuery, TaskStore, TaskWrite, UnownedTurn,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::{TaskState, Timestamp};
use rusqlite::{Connection, Row};

use super::counts::Counted;
use super::database::Database;
use super::error::QueryError;
use super::sql::{json, select, unsigned};
use super::writer::Deferred;
use super::{commit, list, log};
use crate::encoded::{EncodedWrite, OPEN_STATES};

/// Up to this many entries are a short read, which runs on the caller's thread.
const SHORT_READ_ENTRIES: u64 = 64;

#[async_trait]
impl TaskStore for Database {
    async fn commit(&self, write: &TaskWrite) -> Result<(), StoreError> {
        let write = EncodedWrite::new(write)?;
        let apply = move |db: &_, deferred: &mut _| commit::apply(db, deferred, &write).map(|()| 0);
        self.writer.write_tasks(apply).await.map(drop)
    }

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError> {
        let sql = "SELECT head FROM tasks WHERE id = ?";
        self.read(|db| Ok(select(db, sql, [task_id], |row| json(row, 0))?.pop()))
    }

    async fn head_with_log(&self, task_id: &str) -> Result<Option<HeadWithLog>, StoreError> {
        self.read(|db| read_head_with_log(db, task_id))
    }

    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        if last.saturating_sub(after) <= SHORT_READ_ENTRIES {
            return self.read(|db| read_log(db, task_id, after, last, max_bytes));
        }
        let task_id = task_id.to_owned();
        self.scan(move |db| read_log(db, &task_id, after, last, max_bytes)).await
    }

    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError> {
        if !self.messages.may_contain(&key) {
            return Ok(None);
        }
        self.read(|db| Ok(self.messages.find(db, key)?))
    }

    async fn list(&self, query: TaskQuery) -> Result<TaskPage, StoreError> {
        self.scan(move |db| list::page(db, &query)).await
    }

    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        let sql = "SELECT id, head ->> 'epoch' FROM tasks INDEXED BY open_tasks
                   WHERE open = 1 AND state = ?";
        let turn = |row: &Row| Ok(UnownedTurn { task_id: row.get(0)?, epoch: unsigned(row, 1)? });
        self.scan(move |db| select(db, sql, [TaskState::Working as i64], turn)).await
    }

    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT id FROM tasks INDEXED BY open_tasks WHERE open = 1 LIMIT ?";
        self.scan(move |db| select(db, sql, [limit as i64], |row| Ok(row.get(0)?))).await
    }

    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write_tasks(move |db, deferred| remove_ended(db, deferred, before, limit)).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError> {
        let sql = "SELECT timer, id FROM tasks WHERE timer IS NOT NULL ORDER BY timer LIMIT ?";
        let timer = |row: &Row| Ok((Timestamp::from_millis(row.get(0)?), row.get(1)?));
        self.read(|db| select(db, sql, [limit as i64], timer))
    }
}

fn read_log(
    db: &Connection,
    task_id: &str,
    after: u64,
    last: u64,
    max_bytes: usize,
) -> Result<Vec<Entry>, QueryError> {
    let mut find = db.prepare_cached("SELECT n, short_log FROM tasks WHERE id = ?")?;
    let mut found =
        find.query_and_then([task_id], |row| log::read(db, row, after, last, max_bytes))?;
    found.next().unwrap_or(Ok(Vec::new()))
}

fn read_head_with_log(db: &Connection, task_id: &str) -> Result<Option<HeadWithLog>, QueryError> {
    let read = |row: &Row| {
        let head: Head = json(row, 2)?;
        let is_short = head.seq <= SHORT_READ_ENTRIES;
        let entries = is_short.then(|| log::read(db, row, 0, head.seq, usize::MAX));
        Ok((head, entries.transpose()?))
    };
    db.prepare_cached("SELECT n, short_log, head FROM tasks WHERE id = ?")?
        .query_and_then([task_id], read)?
        .next()
        .transpose()
}

fn remove_ended(
    db: &Connection,
    Deferred { messages, counts }: &mut Deferred,
    before: Timestamp,
    limit: usize,
) -> Result<usize, QueryError> {
    // `counts` supplies each tenant, owner and state, so that the index can be searched by time.
    counts.write(db)?;
    let sql = "SELECT n, tenant, owner, state, updated, messages
               FROM counts CROSS JOIN tasks INDEXED BY tasks_by_state USING (tenant, owner, state)
               WHERE counts.state NOT IN (?, ?, ?) AND updated < ?
                   AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = n AND due IS NOT NULL)
               LIMIT ?";
    let [working, input, auth] = OPEN_STATES;
    let params = [working, input, auth, before.as_millis(), limit as i64];
    let ended: Vec<(i64, String, String, i64, i64, Vec<u8>)> =
        select(db, sql, params, |row| Ok(row.try_into()?))?;
    for (task, tenant, owner, state, updated, taken) in &ended {
        for sql in [
            "DELETE FROM webhooks WHERE task = ?",
            "DELETE FROM records WHERE holder = ?",
            "DELETE FROM tasks WHERE n = ?",
        ] {
            db.prepare_cached(sql)?.execute([task])?;
        }
        messages.remove(db, taken)?;
        log::delete_rows(db, *task)?;
        counts.add(Counted { tenant, owner, state: *state, updated: *updated }, -1);
    }
    Ok(ended.len())
}
