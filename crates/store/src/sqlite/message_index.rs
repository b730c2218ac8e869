//! The index from a message's key to the task that took it.
//!
//! Keys are random, so inserting each into the `messages` table as it arrives would write one index
//! page for every task. Instead, a task's first key is stored in the task's own row, and buffered
//! in memory. Buffered keys are later flushed to the table in key order, many to a page.
//!
//! The `filed` table holds a row number up to which every task's key has been flushed. A server
//! that starts flushes the keys of all later tasks, so a crash loses none.
//!
//! This is sound because one server has the file to itself, and a visitor takes no messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_engine::store::Fingerprint;
use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::bloom_filter::BloomFilter;

/// How many keys stay buffered. The more there are, the more of them share a page in a flush.
const BUFFERED_KEYS: usize = 1 << 14;
/// How far the buffer grows past that before a flush.
const MIN_FLUSH: usize = 256;
const KEY: usize = size_of::<Fingerprint>();

/// A message's key and the fingerprint of its content, as `tasks.messages` stores them.
pub(super) fn encode((key, content): (Fingerprint, Fingerprint)) -> [u8; 2 * KEY] {
    std::array::from_fn(|at| if at < KEY { key[at] } else { content[at - KEY] })
}

pub(super) fn decode(messages: &[u8]) -> impl Iterator<Item = &[Fingerprint; 2]> {
    messages.as_chunks().0.as_chunks().0.iter()
}

/// The part of the index that is in memory, which readers and the writer share.
pub(super) struct MessageIndex {
    filter: BloomFilter,
    /// The keys that are committed but not flushed, each with its task's row number.
    buffer: Mutex<BTreeMap<Fingerprint, i64>>,
}

impl MessageIndex {
    /// An index whose filter rules nothing out, since a visitor cannot know what the server writes.
    pub fn for_visitor() -> Self {
        Self { filter: BloomFilter::full(), buffer: Mutex::default() }
    }

    /// Flushes the keys that the last server left buffered, and fills the filter.
    pub fn load(db: &Connection) -> rusqlite::Result<Self> {
        db.execute_batch(&format!(
            "INSERT OR IGNORE INTO messages SELECT substr(messages, 1, {KEY}), n FROM tasks
               WHERE n > (SELECT task FROM filed) AND length(messages) > 0 ORDER BY 1;
             UPDATE filed SET task = (SELECT coalesce(max(n), 0) FROM tasks)"
        ))?;
        let filter = BloomFilter::empty();
        for key in db.prepare("SELECT key FROM messages")?.query_map([], |row| row.get(0))? {
            filter.insert(&key?);
        }
        Ok(Self { filter, buffer: Mutex::default() })
    }

    pub fn may_contain(&self, key: &Fingerprint) -> bool {
        self.filter.may_contain(key)
    }

    /// The id of the task that took this message, and the fingerprint of the message's content.
    pub fn find(
        &self,
        db: &Connection,
        key: Fingerprint,
    ) -> rusqlite::Result<Option<(String, Fingerprint)>> {
        // The buffer is read first. A key leaves it only once it is in the table, so in this order
        // a flush between the two reads cannot hide the key.
        let buffered = self.buffer.lock().get(&key).copied();
        let sql = "SELECT id, messages FROM tasks
                   WHERE n IN (?, (SELECT task FROM messages WHERE key = ?))";
        let mut select = db.prepare_cached(sql)?;
        let found = select.query_map(params![buffered, key], |row| {
            let (id, messages): (String, Vec<u8>) = row.try_into()?;
            let message = decode(&messages).find(|[stored_key, _]| *stored_key == key);
            Ok(message.map(|[_, content]| (id, *content)))
        })?;
        found.filter_map(Result::transpose).next().transpose()
    }
}

/// Changes the index within the writer's transactions.
pub(super) struct IndexWriter {
    index: Arc<MessageIndex>,
    /// The open transaction's changes to the buffer, in order. `None` removes a key.
    uncommitted: Vec<(Fingerprint, Option<i64>)>,
    /// Where the next flush begins. Flushes pass over the keys in order, and then start again.
    flush_from: Fingerprint,
}

impl IndexWriter {
    pub fn new(index: Arc<MessageIndex>) -> Self {
        Self { index, uncommitted: Vec::new(), flush_from: Fingerprint::default() }
    }

    /// Begins a transaction's changes, and flushes some keys if the buffer is over its size. Call
    /// this first in each transaction.
    pub fn begin(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.uncommitted.clear();
        let to_flush: Vec<_> = {
            let buffer = self.index.buffer.lock();
            let excess = buffer.len().saturating_sub(BUFFERED_KEYS);
            if excess < MIN_FLUSH {
                return Ok(());
            }
            let keys = buffer.range(self.flush_from..).take(excess + 1);
            keys.map(|(key, task)| (*key, *task)).collect()
        };
        if to_flush.len() <= MIN_FLUSH {
            // This pass has reached the last key. Every task before the oldest one in the buffer
            // has been flushed.
            let oldest = self.index.buffer.lock().values().min().copied();
            db.prepare_cached("UPDATE filed SET task = ? - 1")?.execute([oldest])?;
            self.flush_from = Fingerprint::default();
        } else {
            self.flush_from = to_flush[to_flush.len() - 1].0;
        }
        for (key, task) in to_flush {
            insert_row(db, key, task)?;
            self.uncommitted.push((key, None));
        }
        Ok(())
    }

    /// Shows the transaction's changes to readers. Call this once it has been committed.
    pub fn committed(&mut self) {
        let mut buffer = self.index.buffer.lock();
        for (key, task) in self.uncommitted.drain(..) {
            match task {
                Some(task) => buffer.insert(key, task),
                None => buffer.remove(&key),
            };
        }
    }

    /// Whether a task has taken this message, in the open transaction or before it.
    ///
    /// This also puts the key in the filter, so it must be called before [`add`](Self::add).
    pub fn is_taken(&self, db: &Connection, key: Fingerprint) -> rusqlite::Result<bool> {
        if !self.index.filter.insert(&key) {
            return Ok(false);
        }
        let last_change = self.uncommitted.iter().rfind(|(changed, _)| *changed == key);
        Ok(matches!(last_change, Some((_, Some(_)))) || self.index.find(db, key)?.is_some())
    }

    /// Indexes a message. A new task's key is buffered, and any other goes straight to the table.
    pub fn add(
        &mut self,
        db: &Connection,
        key: Fingerprint,
        task: i64,
        is_new_task: bool,
    ) -> rusqlite::Result<()> {
        if is_new_task {
            self.uncommitted.push((key, Some(task)));
            return Ok(());
        }
        insert_row(db, key, task)
    }

    /// Forgets the messages of a task whose row has just been deleted.
    pub fn remove(&mut self, db: &Connection, messages: &[u8]) -> rusqlite::Result<()> {
        for [key, _] in decode(messages) {
            db.prepare_cached("DELETE FROM messages WHERE key = ?")?.execute([key])?;
            self.uncommitted.push((*key, None));
        }
        // SQLite reuses the highest row numbers once they are free. A task that gets one must not
        // look as if it had been flushed.
        let sql = "UPDATE filed SET task = min(task, (SELECT coalesce(max(n), 0) FROM tasks))";
        db.prepare_cached(sql)?.execute([]).map(drop)
    }
}

fn insert_row(db: &Connection, key: Fingerprint, task: i64) -> rusqlite::Result<()> {
    let sql = "INSERT OR REPLACE INTO messages VALUES (?, ?)";
    db.prepare_cached(sql)?.execute(params![key, task]).map(drop)
}
