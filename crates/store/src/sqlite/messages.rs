//! Finding a task by the key of a message that it took.
//!
//! Keys are random, so filing each one as it comes would write a page of the index for every task.
//! A task's first key is on disk in its own row, and waits here in memory. Keys are then filed in
//! their order, many to a page. Those that a crash leaves unfiled are filed at the next start.
//!
//! This is sound because one server has the file to itself, and a visitor takes no messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::store::Fingerprint;
use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::sieve::Sieve;

/// How many keys wait. The more there are, the more of them share a page when they are filed.
const WAITING: usize = 1 << 14;
/// The fewest keys that are filed at once.
const SLICE: usize = 256;
const KEY: usize = size_of::<Fingerprint>();

/// A message's key and content, as `tasks.messages` has them.
pub(super) fn encode((key, content): (Fingerprint, Fingerprint)) -> [u8; 2 * KEY] {
    std::array::from_fn(|at| if at < KEY { key[at] } else { content[at - KEY] })
}

fn decode(messages: &[u8]) -> impl Iterator<Item = &[Fingerprint; 2]> {
    messages.as_chunks().0.as_chunks().0.iter()
}

/// What readers and the writer share. It holds only what has been committed.
pub(super) struct Index {
    sieve: Sieve,
    unfiled: Mutex<BTreeMap<Fingerprint, i64>>,
}

impl Index {
    pub fn for_visitor() -> Self {
        Self { sieve: Sieve::open(), unfiled: Mutex::default() }
    }

    pub fn load(db: &Connection) -> rusqlite::Result<Self> {
        db.execute_batch(&format!(
            "INSERT OR IGNORE INTO messages SELECT substr(messages, 1, {KEY}), n FROM tasks
               WHERE n > (SELECT task FROM filed) AND length(messages) > 0 ORDER BY 1;
             UPDATE filed SET task = (SELECT coalesce(max(n), 0) FROM tasks)"
        ))?;
        Ok(Self { sieve: Sieve::load(db)?, unfiled: Mutex::default() })
    }

    pub fn may_hold(&self, key: &Fingerprint) -> bool {
        self.sieve.may_hold(key)
    }

    /// The id of the task that took this message, and the message's content.
    pub fn find(
        &self,
        db: &Connection,
        key: Fingerprint,
    ) -> rusqlite::Result<Option<(String, Fingerprint)>> {
        // A key leaves memory only once it is filed, so memory comes first.
        let unfiled = self.unfiled.lock().get(&key).copied();
        let sql = "SELECT id, messages FROM tasks WHERE n IN (?, (SELECT task FROM messages WHERE key = ?))";
        let mut select = db.prepare_cached(sql)?;
        let found = select.query_map(params![unfiled, key], |row| {
            let (id, messages): (String, Vec<u8>) = row.try_into()?;
            Ok(decode(&messages).find(|it| it[0] == key).map(|it| (id, it[1])))
        })?;
        found.filter_map(Result::transpose).next().transpose()
    }
}

/// The writer's hold on the index.
pub(super) struct Filer {
    index: Arc<Index>,
    /// What the open transaction adds to the waiting keys, and takes from them, in order.
    changes: Vec<(Fingerprint, Option<i64>)>,
    /// Filing goes round and round the keys, and is here.
    next: Fingerprint,
}

impl Filer {
    pub fn new(index: Arc<Index>) -> Self {
        Self { index, changes: Vec::new(), next: Fingerprint::default() }
    }

    /// Call this first in each transaction.
    pub fn begin(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.changes.clear();
        let slice: Vec<_> = {
            let unfiled = self.index.unfiled.lock();
            let excess = unfiled.len().saturating_sub(WAITING);
            if excess < SLICE {
                return Ok(());
            }
            unfiled.range(self.next..).take(excess + 1).map(|(key, task)| (*key, *task)).collect()
        };
        if slice.len() <= SLICE {
            // The round is ending. All that is older than the oldest waiting key has been filed.
            let oldest = self.index.unfiled.lock().values().min().copied();
            db.prepare_cached("UPDATE filed SET task = ? - 1")?.execute([oldest])?;
            self.next = Fingerprint::default();
        } else {
            self.next = slice[slice.len() - 1].0;
        }
        for (key, task) in slice {
            file(db, key, task)?;
            self.changes.push((key, None));
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        let mut unfiled = self.index.unfiled.lock();
        for (key, task) in self.changes.drain(..) {
            match task {
                Some(task) => unfiled.insert(key, task),
                None => unfiled.remove(&key),
            };
        }
    }

    /// Call this before [`add`](Self::add). It counts the open transaction's messages too.
    pub fn is_taken(&self, db: &Connection, key: Fingerprint) -> rusqlite::Result<bool> {
        Ok(self.index.sieve.add(&key)
            && (matches!(self.changes.iter().rfind(|it| it.0 == key), Some((_, Some(_))))
                || self.index.find(db, key)?.is_some()))
    }

    pub fn add(
        &mut self,
        db: &Connection,
        key: Fingerprint,
        task: i64,
        is_new_task: bool,
    ) -> rusqlite::Result<()> {
        if is_new_task {
            self.changes.push((key, Some(task)));
            return Ok(());
        }
        file(db, key, task)
    }

    /// Forgets the messages of a task whose row has just been deleted.
    pub fn remove(&mut self, db: &Connection, messages: &[u8]) -> rusqlite::Result<()> {
        for [key, _] in decode(messages) {
            db.prepare_cached("DELETE FROM messages WHERE key = ?")?.execute([key])?;
            self.changes.push((*key, None));
        }
        // SQLite gives the numbers of the last rows out again.
        let sql = "UPDATE filed SET task = min(task, (SELECT coalesce(max(n), 0) FROM tasks))";
        db.prepare_cached(sql)?.execute([]).map(drop)
    }
}

fn file(db: &Connection, key: Fingerprint, task: i64) -> rusqlite::Result<()> {
    let sql = "INSERT OR REPLACE INTO messages VALUES (?, ?)";
    db.prepare_cached(sql)?.execute(params![key, task]).map(drop)
}
