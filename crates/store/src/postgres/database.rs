//! One replica's connections to the database.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use super::address::Address;
use super::hints::Hints;
use super::messages::MessageFinder;
use super::pool::{Pool, TIMEOUT};
use super::writer::Writer;

pub(super) const DEFAULT_LEASE: Duration = Duration::from_secs(10);
pub(super) const SHORTEST_LEASE: Duration = Duration::from_secs(1);
pub(super) const LONGEST_LEASE: Duration = Duration::from_secs(3600);
const READERS: usize = 8;

pub(super) struct Database {
    pub address: Address,
    /// Identifies this replica. Each process has a new one.
    pub replica_id: i64,
    pub lease: Duration,
    pub term: AtomicI64,
    pub readers: Arc<Pool>,
    pub messages: MessageFinder,
    pub hints: Hints,
    /// A connection for the lease alone, so that a renewal never waits behind other work.
    pub heartbeat: Pool,
    pub writer: Writer,
}

impl Database {
    pub fn new(address: Address, lease: Duration) -> Self {
        let replica_id = countersign_trust::random_number();
        let pool = |size, timeout| Pool::new(address.clone(), size, timeout);
        let readers = Arc::new(pool(READERS, TIMEOUT));
        Self {
            replica_id,
            lease,
            term: AtomicI64::new(0),
            messages: MessageFinder::start(readers.clone()),
            hints: Hints::start(readers.clone(), replica_id),
            readers,
            heartbeat: pool(1, (lease / 4).clamp(SHORTEST_LEASE, TIMEOUT)),
            writer: Writer::start(pool(1, TIMEOUT), replica_id),
            address,
        }
    }
}
