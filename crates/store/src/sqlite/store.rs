//! Opening a SQLite store.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use countersign_engine::store::{OpenStore, Storage, Store, StoreError};
use countersign_trust::MasterKey;

use super::database::Database;
use super::open::{self, Role};
use crate::OpenError;

/// A store in one SQLite file, for one server at a time. Every commit is synced to disk.
pub struct Sqlite(OpenStore);

impl Sqlite {
    /// Opens or creates the database. Its master key is in a file beside it, with `.key` added to
    /// the name, which is made on first use: back the two up together.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let store = Arc::new(Database::open(path.as_ref(), Role::Server)?);
        let key = MasterKey::load_or_create(open::beside(path.as_ref(), ".key"));
        Ok(Self(OpenStore { store, key: key.map_err(|error| OpenError(error.to_string()))? }))
    }

    /// Opens or creates the database, with a master key that you keep elsewhere.
    pub fn open_with_key(path: impl AsRef<Path>, key: MasterKey) -> Result<Self, OpenError> {
        Ok(Self(OpenStore { store: Arc::new(Database::open(path.as_ref(), Role::Server)?), key }))
    }
}

/// Opens a database that a server may have open, for a command that runs no turns.
pub fn attach_sqlite(path: &Path, key: MasterKey) -> Result<OpenStore, OpenError> {
    Ok(OpenStore { store: Arc::new(Database::open(path, Role::Visitor)?), key })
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

#[async_trait]
impl Store for Database {
    async fn scrub(&self) -> Result<(), StoreError> {
        let path = self.path().to_owned();
        self.scan(move |_| open::truncate_wal(&path)).await
    }
}
