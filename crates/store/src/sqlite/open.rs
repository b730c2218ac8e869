//! Opening the file: the lock, the settings and the migrations.

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_engine::store::StoreError;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::error::QueryError;
use crate::encoded::MOVING;

/// Marks the file as ours: "CSGN".
const APPLICATION_ID: i32 = 0x4353_474e;
/// The schema's version is the number of these that have run. Never edit a released one.
const MIGRATIONS: &[&str] = &[
    include_str!("schema_1.sql"),
    include_str!("schema_2.sql"),
    include_str!("schema_3.sql"),
    include_str!("schema_4.sql"),
];

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -4096;";

pub(super) type BoxError = Box<dyn std::error::Error>;

/// Who opens the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The one process that runs the tasks. It locks the file, and creates or migrates it.
    Server,
    /// A command that runs no turns, and may use the file while the server has it open.
    Visitor,
    /// Like a server, but it also opens a store that a move has marked.
    Mover,
}

/// The path with `suffix` added to its file name.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Opens a file, and makes it readable by its owner alone if it is new.
fn touch(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// Keeps a second server off the store. It would take the first one's running turns for crashed
/// ones, and resume them.
pub(super) struct FileLock(File);

impl FileLock {
    pub fn take(path: &Path) -> Result<Self, BoxError> {
        // An existing database is not opened here: closing any handle on the file would release
        // the locks that SQLite holds on it in this process.
        if !path.exists() {
            touch(path)?;
        }
        let file = touch(&beside(&path.canonicalize()?, ".lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => {
                Err("another server has it open; stop that one, or give this one its own file"
                    .into())
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A child process that is just starting shares the handle, so closing it is not enough.
        let _ = self.0.unlock();
    }
}

/// Opens the connection that writes. It checks the file's format, and for a server migrates it.
pub(super) fn writer(path: &Path, role: Role) -> Result<Connection, BoxError> {
    let mut db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A visitor does not checkpoint a write-ahead log that it found, so that looking at a crashed
    // server's files does not change them.
    db.set_db_config(
        DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
        role == Role::Visitor && beside(path, "-wal").exists(),
    )?;
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i32>(0));
    let application = number("PRAGMA application_id")?;
    let version = number("PRAGMA user_version")?;
    if application != APPLICATION_ID && number("SELECT count(*) FROM sqlite_schema")? > 0 {
        return Err("it is another program's database; choose another file".into());
    }
    match version.checked_sub(MOVING) {
        None | Some(..0) => {}
        Some(_) if role != Role::Mover => {
            return Err(
                "`store move` has begun or finished moving it to PostgreSQL; run that again \
                        to be sure, and name that database as [store] url"
                    .into(),
            );
        }
        Some(format) if format as usize == MIGRATIONS.len() => {
            return db.execute_batch(SETTINGS).map(|()| db).map_err(Into::into);
        }
        Some(_) => return Err("another release began this move; finish it with that one".into()),
    }
    let Some(missing) = usize::try_from(version).ok().and_then(|done| MIGRATIONS.get(done..))
    else {
        let known = MIGRATIONS.len();
        return Err(format!(
            "its format is version {version}, and this release reads up to {known}; \
             upgrade the program"
        )
        .into());
    };
    if !missing.is_empty() && role == Role::Visitor {
        return Err(
            "its format is older than this release's; start this release's server on it first"
                .into(),
        );
    }
    db.execute_batch(SETTINGS)?;
    if !missing.is_empty() {
        let migration = db.transaction()?;
        missing.iter().try_for_each(|sql| migration.execute_batch(sql))?;
        migration.pragma_update(None, "application_id", APPLICATION_ID)?;
        migration.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        migration.commit()?;
    }
    Ok(db)
}

/// Empties the write-ahead log, which holds earlier versions of pages.
pub(super) fn truncate_wal(path: &Path) -> Result<(), QueryError> {
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        return Err(StoreError::Unavailable(
            "the write-ahead log is in use, and could not be emptied".into(),
        )
        .into());
    }
    Ok(())
}

/// Opens a connection for checkpoints, which sync as the writer does.
pub(super) fn checkpointer(path: &Path) -> rusqlite::Result<Connection> {
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.execute_batch(SETTINGS).map(|()| db)
}

pub(super) fn reader(path: &Path) -> rusqlite::Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Opens the first reader, which gets a large cache. The others keep SQLite's small default, so
/// that memory does not grow with the number of threads.
pub(super) fn main_reader(path: &Path) -> rusqlite::Result<Connection> {
    let db = reader(path)?;
    db.execute_batch("PRAGMA cache_size = -16384").map(|()| db)
}

fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}
