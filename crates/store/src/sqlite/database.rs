//! An open database file: one writer, and a pool of connections for reading.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use countersign_engine::store::StoreError;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::checkpointer::Checkpointer;
use super::error::QueryError;
use super::message_index::{IndexWriter, MessageIndex};
use super::open::{self, BoxError, FileLock, Role};
use super::writer::Writer;
use crate::OpenError;

/// How many long reads run at once. Each takes a thread and a connection.
const MAX_SCANS: usize = 4;

/// The order of the fields matters, since they are dropped in it. The writer's connection must be
/// the last to close, so that it empties the write-ahead log, and only then is the lock released.
pub(super) struct Database {
    readers: Arc<Readers>,
    scans: Semaphore,
    pub messages: Arc<MessageIndex>,
    pub writer: Writer,
    _lock: Option<FileLock>,
}

impl Database {
    pub fn open(path: &Path, role: Role) -> Result<Self, OpenError> {
        Self::try_open(path, role).map_err(|error| {
            OpenError(format!("cannot open the store {}: {error}", path.display()))
        })
    }

    fn try_open(path: &Path, role: Role) -> Result<Self, BoxError> {
        let lock = (role == Role::Server).then(|| FileLock::take(path)).transpose()?;
        let path = path.canonicalize()?;
        let db = open::writer(&path, role)?;
        let messages = Arc::new(match role {
            Role::Server | Role::Mover => MessageIndex::load(&db)?,
            Role::Visitor => MessageIndex::for_visitor(),
        });
        let checkpointer = match role {
            Role::Server => Some(Checkpointer::start(open::checkpointer(&path)?)?),
            Role::Mover | Role::Visitor => None,
        };
        let writer = Writer::start(db, IndexWriter::new(messages.clone()), checkpointer)?;
        let readers = Arc::new(Readers { idle: vec![open::main_reader(&path)?].into(), path });
        Ok(Self { readers, messages, scans: Semaphore::new(MAX_SCANS), writer, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.readers.path
    }

    /// Runs a short read on the caller's thread, which costs less than moving it to another.
    pub fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, QueryError>,
    ) -> Result<T, StoreError> {
        self.readers.read(query)
    }

    /// Runs a read that may be long, off the async threads.
    pub async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let _permit = self.scans.acquire().await;
        let readers = self.readers.clone();
        let scan = tokio::task::spawn_blocking(move || readers.read(query));
        scan.await.map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

/// A pool that opens another connection whenever none is idle.
struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, QueryError>,
    ) -> Result<T, StoreError> {
        let idle = self.idle.lock().pop();
        let db = idle.map_or_else(|| open::reader(&self.path), Ok).map_err(QueryError::from)?;
        let result = query(&db);
        self.idle.lock().push(db);
        Ok(result?)
    }
}
