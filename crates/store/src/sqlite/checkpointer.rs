//! Copies the write-ahead log into the database, beside the writer.
//!
//! SQLite's own checkpoint runs on the writer once the log has 1,000 pages, and holds up every
//! commit meanwhile. Only that one lets a busy log start again, so it stays. This leaves it little
//! to copy.

use std::sync::mpsc;
use std::thread::{Builder, JoinHandle};

use rusqlite::Connection;

/// How many pages are worth a checkpoint's two fsyncs.
const PAGES: i64 = 400;

pub(super) struct Checkpointer {
    wake: Option<mpsc::SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub fn start(db: Connection) -> std::io::Result<Self> {
        let (wake, woken) = mpsc::sync_channel(0);
        let thread = Builder::new().name("store-checkpointer".into()).spawn(move || {
            for () in woken {
                // Whatever this fails to copy is left to the writer.
                let _ = db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            }
        })?;
        Ok(Self { wake: Some(wake), thread: Some(thread) })
    }

    /// Begins a checkpoint, if the writer's log has enough to copy and none is running.
    pub fn after_commit(&self, writer: &Connection) {
        let uncopied = writer.prepare_cached("PRAGMA wal_checkpoint(NOOP)").and_then(|mut ask| {
            ask.query_row([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))
        });
        if let Some(wake) = self.wake.as_ref().filter(|_| uncopied.is_ok_and(|all| all >= PAGES)) {
            let _ = wake.try_send(());
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.wake = None;
        self.thread.take().map(JoinHandle::join);
    }
}
