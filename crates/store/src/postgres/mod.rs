//! The PostgreSQL store, which any number of replicas share.

mod address;
mod leases;
mod migrate;
mod pool;
mod queries;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use countersign_engine::store::{OpenStore, Storage};
use countersign_trust::MasterKey;

use self::address::Address;
use self::pool::{PATIENCE, Pool};
use self::writer::Writer;
use crate::OpenError;

const DEFAULT_LEASE: Duration = Duration::from_secs(10);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);
const READERS: usize = 8;

/// A store in PostgreSQL. Servers that share one, with the same master key and `public_url`, act as
/// one agent: any of them can answer any request, and finish any task.
pub struct Postgres {
    address: Address,
    key: MasterKey,
    lease: Duration,
}

struct Database {
    address: Address,
    /// Names this replica. Each process has a new one.
    id: i64,
    lease: Duration,
    term: AtomicI64,
    readers: Pool,
    /// Renews the lease, and so never waits behind other work.
    heart: Pool,
    writer: Writer,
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

/// Reads a URL and the files that it names, and connects to nothing.
pub fn check_postgres_url(url: &str) -> Result<(), OpenError> {
    Address::parse(url).map(drop).map_err(cannot_open)
}

/// Opens a store if there is one, and changes nothing. The result opens it with a master key.
pub async fn visit_postgres(
    url: &str,
) -> Result<Option<impl FnOnce(MasterKey) -> OpenStore + use<>>, OpenError> {
    let address = Address::parse(url).map_err(cannot_open)?;
    let exists = migrate::prepare(&address, false).await.map_err(cannot_open)?;
    Ok(exists.then_some(|key| OpenStore::new(Postgres { address, key, lease: DEFAULT_LEASE })))
}

impl From<Postgres> for Storage {
    fn from(Postgres { address, key, lease }: Postgres) -> Self {
        let (id, pool) = (countersign_trust::random_number(), |size, patience| {
            Pool::new(address.clone(), size, patience)
        });
        let (readers, heart, writer) = (
            pool(READERS, PATIENCE),
            pool(1, (lease / 4).clamp(SHORTEST_LEASE, PATIENCE)),
            Writer::start(pool(1, PATIENCE), id),
        );
        let open = OpenStore {
            store: Arc::new(Database {
                address,
                id,
                lease,
                term: AtomicI64::new(0),
                readers,
                heart,
                writer,
            }),
            key,
        };
        open.into_storage()
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Postgres(..)")
    }
}
