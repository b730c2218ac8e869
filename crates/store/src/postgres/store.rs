//! Opening a PostgreSQL store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::{OpenStore, Replica, Storage, Store};
use countersign_trust::MasterKey;

use super::address::Address;
use super::database::{DEFAULT_LEASE, Database, LONGEST_LEASE, SHORTEST_LEASE};
use super::migrate;
use crate::OpenError;

/// A store in PostgreSQL. Servers that share one, with the same master key and `public_url`, act as
/// one agent: any of them can answer any request, and finish any task.
pub struct Postgres {
    address: Address,
    key: MasterKey,
    lease: Duration,
}

fn cannot_open(problem: impl fmt::Display) -> OpenError {
    OpenError(format!("cannot open the PostgreSQL store: {problem}"))
}

impl Postgres {
    /// Connects to a `postgres://` URL, and makes or migrates the tables in its current schema.
    ///
    /// `sslmode`, `sslrootcert`, `sslcert` and `sslkey` mean what they do to libpq.
    pub async fn connect(url: &str, key: MasterKey) -> Result<Self, OpenError> {
        let address = Address::parse(url).map_err(cannot_open)?;
        migrate::prepare(&address, true).await.map_err(cannot_open)?;
        Ok(Self { address, key, lease: DEFAULT_LEASE })
    }

    /// Sets how long this server may be silent before another resumes its turns: from a second to
    /// an hour, and ten seconds by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.clamp(SHORTEST_LEASE, LONGEST_LEASE);
        self
    }
}

/// Checks a URL and the files that it names, without connecting.
pub fn check_postgres_url(url: &str) -> Result<(), OpenError> {
    Address::parse(url).map(drop).map_err(cannot_open)
}

/// Looks for a store without creating or migrating one, for a command that runs no turns.
///
/// If there is one, this returns a function that opens it with its master key.
pub async fn attach_postgres(
    url: &str,
) -> Result<Option<impl FnOnce(MasterKey) -> OpenStore + use<>>, OpenError> {
    let address = Address::parse(url).map_err(cannot_open)?;
    let exists = migrate::prepare(&address, false).await.map_err(cannot_open)?;
    Ok(exists.then_some(|key| OpenStore::new(Postgres { address, key, lease: DEFAULT_LEASE })))
}

impl From<Postgres> for Storage {
    fn from(Postgres { address, key, lease }: Postgres) -> Self {
        OpenStore { store: Arc::new(Database::new(address, lease)), key }.into_storage()
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Postgres(..)")
    }
}

impl Store for Database {
    fn replica(&self) -> Option<&dyn Replica> {
        Some(self)
    }
}
