//! A machine: a runtime whose clock moves only when it is stepped.
//!
//! Each replica has one, so that it can be frozen, killed or given a wrong clock by itself. The
//! actors share another. They all take turns on one thread.

use std::cell::Cell;
use std::time::Duration;

use countersign_protocol::{Timestamp, sources};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, advance, sleep};

/// How far a machine runs before the next has its turn.
pub const TICK: Duration = Duration::from_millis(20);
/// The wall clock at the start of an episode: noon on the first of January 2030.
const ORIGIN: i64 = 1_893_499_200_000;

thread_local! {
    /// What the stepping machine's two clocks read when its step began.
    static CLOCKS: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
    static LAST_ID: Cell<u64> = const { Cell::new(0) };
}

/// Has this process take its time and its ids from the machines, and starts the ids again.
pub fn begin_episode() {
    let now = || {
        let (began, wall) = CLOCKS.get().expect("only a machine that is stepped reads the clock");
        (wall + began.elapsed()).as_millis()
    };
    let new_id = || format!("id-{:06}", LAST_ID.replace(LAST_ID.get() + 1));
    sources::replace(sources::Sources { now, new_id });
    LAST_ID.set(1);
}

/// What a right clock shows, this far into an episode.
pub fn wall_time(time: Duration) -> Timestamp {
    Timestamp::from_millis(ORIGIN) + time
}

/// Dropping it drops every task on it, as `kill -9` would.
pub struct Machine {
    runtime: Runtime,
    /// How far its monotonic clock jumps before its next step.
    pub owed: Duration,
}

impl Machine {
    pub fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        Self { runtime: runtime.expect("this runtime needs no I/O"), owed: Duration::ZERO }
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Runs for one tick, with its wall clock at `wall` to begin with. It stops only where every
    /// task is waiting.
    pub fn step(&mut self, wall: Timestamp) {
        let owed = std::mem::take(&mut self.owed);
        self.runtime.block_on(async {
            CLOCKS.set(Some((Instant::now() + owed, wall)));
            if !owed.is_zero() {
                advance(owed).await;
            }
            sleep(TICK).await;
        });
    }
}
