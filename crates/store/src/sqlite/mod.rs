//! The SQLite store: one writer thread, and a few connections for reading.

mod audit;
mod messages;
mod open;
mod reads;
mod sieve;
mod writer;
mod writes;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use countersign_engine::store::{
    AuditQuery, AuditRow, Checkpoint, DueRecord, Fingerprint, HeadWithLog, OpenStore, Page, Query,
    Record, RecordWrite, Storage, Store, StoreError, UnownedTurn, Webhook, Write,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::Timestamp;
use countersign_trust::MasterKey;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use serde_json::Value;
use tokio::sync::Semaphore;

use self::messages::{Filer, Index};
use self::writer::Writer;
use crate::OpenError;
use crate::encoded::{Encoded, Records, SEQ_BITS};

/// A log of up to this many entries is read on the caller's thread, which costs less than a handover.
const SHORT_LOG: u64 = 64;
/// Bounds the threads and connections that long reads take.
const SCANS: usize = 4;

fn log_key(task: i64, seq: u64) -> i64 {
    (task << SEQ_BITS) + seq as i64
}

/// A store in one SQLite file, for one server at a time. Every commit is synced to disk.
pub struct Sqlite(OpenStore);

impl Sqlite {
    /// Opens or creates the database. Its master key is in a file beside it, with `.key` added to
    /// the name, which is made on first use: back the two up together.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let store = Arc::new(Database::open(path.as_ref(), true)?);
        let key = MasterKey::load_or_create(open::beside(path.as_ref(), ".key"));
        Ok(Self(OpenStore { store, key: key.map_err(|error| OpenError(error.to_string()))? }))
    }

    /// Opens or creates the database, with a master key that you keep elsewhere.
    pub fn open_with_key(path: impl AsRef<Path>, key: MasterKey) -> Result<Self, OpenError> {
        Ok(Self(OpenStore { store: Arc::new(Database::open(path.as_ref(), true)?), key }))
    }
}

/// Opens a database that a server may have open, for a command that runs no turns.
pub fn visit_sqlite(path: &Path, key: MasterKey) -> Result<OpenStore, OpenError> {
    Ok(OpenStore { store: Arc::new(Database::open(path, false)?), key })
}

/// Writes a consistent copy of a database, which a server may have open, into an empty file.
pub fn copy_sqlite(path: &Path, copy: &Path) -> Result<(), OpenError> {
    let copied =
        open::reader(path).and_then(|db| db.execute("VACUUM INTO ?", [copy.to_string_lossy()]));
    copied
        .map(drop)
        .map_err(|error| OpenError(format!("cannot copy the store {}: {error}", path.display())))
}

impl From<Sqlite> for Storage {
    fn from(sqlite: Sqlite) -> Self {
        sqlite.0.into_storage()
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Sqlite(..)")
    }
}

/// Fields drop in order: the writer closes last so that it can empty the WAL, then the lock goes.
struct Database {
    readers: Arc<Readers>,
    scans: Semaphore,
    messages: Arc<Index>,
    writer: Writer,
    _lock: Option<open::Lock>,
}

impl Database {
    fn open(path: &Path, serves: bool) -> Result<Self, OpenError> {
        let open = || -> Result<Self, Box<dyn std::error::Error>> {
            let lock = serves.then(|| open::Lock::take(path)).transpose()?;
            let path = path.canonicalize()?;
            let db = open::writer(&path, serves)?;
            let messages = Arc::new(if serves { Index::load(&db)? } else { Index::for_visitor() });
            let writer = Writer::start(db, Filer::new(messages.clone()))?;
            let readers = Arc::new(Readers { idle: vec![open::main_reader(&path)?].into(), path });
            Ok(Self { readers, messages, scans: Semaphore::new(SCANS), writer, _lock: lock })
        };
        open().map_err(|error| {
            OpenError(format!("cannot open the store {}: {error}", path.display()))
        })
    }

    /// Runs a read that may be long, off the async threads.
    async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let _turn = self.scans.acquire().await;
        let readers = self.readers.clone();
        let scan = tokio::task::spawn_blocking(move || readers.read(query));
        scan.await.map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let idle = self.idle.lock().pop();
        let db = idle.map_or_else(|| open::reader(&self.path), Ok).map_err(Fault::from)?;
        let result = query(&db);
        self.idle.lock().push(db);
        Ok(result?)
    }
}

#[async_trait]
impl Store for Database {
    async fn commit(&self, write: &Write) -> Result<(), StoreError> {
        let write = Encoded::new(write)?;
        let commit = move |db: &_, filer: &mut _| writes::commit(db, filer, &write).map(|()| 0);
        self.writer.write_tasks(commit).await.map(drop)
    }

    async fn head(&self, task_id: &str) -> Result<Option<Head>, StoreError> {
        self.readers.read(|db| reads::head(db, task_id))
    }

    async fn head_with_log(&self, task_id: &str) -> Result<Option<HeadWithLog>, StoreError> {
        self.readers.read(|db| reads::head_with_log(db, task_id))
    }

    async fn log(
        &self,
        task_id: &str,
        after: u64,
        last: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        if last.saturating_sub(after) <= SHORT_LOG {
            return self.readers.read(|db| reads::log(db, task_id, after, last, max_bytes));
        }
        let task_id = task_id.to_owned();
        self.scan(move |db| reads::log(db, &task_id, after, last, max_bytes)).await
    }

    async fn find_message(
        &self,
        key: Fingerprint,
    ) -> Result<Option<(String, Fingerprint)>, StoreError> {
        if self.messages.may_hold(&key) {
            self.readers.read(|db| Ok(self.messages.find(db, key)?))
        } else {
            Ok(None)
        }
    }

    async fn list(&self, query: Query) -> Result<Page, StoreError> {
        self.scan(move |db| reads::list(db, &query)).await
    }

    async fn unowned_turns(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        self.scan(reads::running).await
    }

    async fn open_tasks(&self, limit: usize) -> Result<Vec<String>, StoreError> {
        self.scan(move |db| reads::open_tasks(db, limit)).await
    }

    async fn remove_ended(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer
            .write_tasks(move |db, filer| writes::remove_ended(db, filer, before, limit))
            .await
    }

    async fn scrub(&self) -> Result<(), StoreError> {
        let path = self.readers.path.clone();
        self.scan(move |_| open::empty_log(&path)).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Timestamp, String)>, StoreError> {
        self.readers.read(|db| reads::timers(db, limit))
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.readers.read(|db| reads::record(db, key))
    }

    async fn record_keys(
        &self,
        after: &str,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        self.readers.read(|db| reads::record_keys(db, after, before, limit))
    }

    async fn due_records(&self, limit: usize) -> Result<Vec<DueRecord>, StoreError> {
        self.readers.read(|db| reads::due_records(db, limit))
    }

    async fn write_records(
        &self,
        records: &[RecordWrite],
        audit: &[Value],
    ) -> Result<(), StoreError> {
        let records = Records::new(records, audit)?;
        self.writer
            .write(move |db| {
                writes::check_records(db, &records)
                    .and_then(|()| Ok(writes::put_records(db, &records, None)?))
            })
            .await
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRow>, StoreError> {
        self.scan(move |db| audit::find(db, &query)).await
    }

    async fn checkpoint(&self, number: Option<u64>) -> Result<Option<Checkpoint>, StoreError> {
        self.readers.read(|db| audit::checkpoint(db, number))
    }

    async fn put_checkpoint(
        &self,
        checkpoint: Checkpoint,
        rows: Vec<u64>,
    ) -> Result<(), StoreError> {
        self.writer.write(move |db| audit::put_checkpoint(db, &checkpoint, &rows)).await
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError> {
        self.readers.read(|db| reads::webhooks(db, task_id))
    }

    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError> {
        self.scan(move |db| reads::pending_webhooks(db, limit)).await
    }

    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError> {
        self.writer.write(move |db| writes::save_delivery(db, &webhook)).await
    }
}

/// Keeps a refusal, which leaves a transaction sound, apart from a failure, which does not.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Store(error) => error,
            Fault::Database(error) => match error.sqlite_error_code() {
                Some(ErrorCode::TooBig) => Self::Unstorable(error.to_string()),
                Some(ErrorCode::DiskFull) => Self::Full,
                Some(ErrorCode::ConstraintViolation | ErrorCode::DatabaseCorrupt) | None => {
                    Self::Failed(format!("SQLite: {error}"))
                }
                Some(_) => Self::Unavailable(format!("SQLite: {error}")),
            },
        }
    }
}
