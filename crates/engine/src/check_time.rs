//! The time limit between checking that a side effect should happen and starting it.

use std::time::Duration;

use countersign_protocol::Timestamp;
use tokio::time::Instant;

/// The moment at which a handler last checked that an effect should happen.
#[derive(Clone, Copy)]
pub struct CheckTime {
    instant: Instant,
    /// The wall clock is read too, because the monotonic one stops while a machine is suspended.
    time: Timestamp,
}

impl CheckTime {
    /// An effect begins within this long of its checks, or not at all.
    pub const LIFE: Duration = Duration::from_secs(5);

    pub fn now() -> Self {
        Self { instant: Instant::now(), time: Timestamp::now() }
    }

    pub fn age(self) -> Duration {
        self.instant.elapsed().max(Timestamp::now().since(self.time))
    }

    pub fn is_stale(self) -> bool {
        self.age() > Self::LIFE
    }
}
