//! How the writer and its callers take turns, where they have one core between them.
//!
//! The kernel would let the callers run until every one of them waits for a commit, and the core
//! would then idle through the fsync. So they give way once they have queued a fair batch, and go
//! on to the next while that is on its way to disk.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{available_parallelism, yield_now};

/// Enough writes to make an fsync's own cost small.
const FAIR_BATCH: usize = 32;

pub(super) struct CoreSharing {
    has_one_core: bool,
    queued: AtomicUsize,
    is_committing: AtomicBool,
}

impl CoreSharing {
    pub fn new() -> Self {
        let has_one_core = available_parallelism().is_ok_and(|cores| cores.get() == 1);
        Self { has_one_core, queued: 0.into(), is_committing: false.into() }
    }

    /// For a caller: runs `send`, and lets the writer run if it has something to do.
    pub fn queue(&self, send: impl FnOnce()) {
        let queued = self.queued.fetch_add(1, Relaxed) + 1;
        send();
        if self.has_one_core && (queued >= FAIR_BATCH || self.is_committing.load(Relaxed)) {
            yield_now();
        }
    }

    /// For the writer, whose waking may have interrupted the callers: lets them run until they have
    /// queued a fair batch, or queue no more.
    pub fn gather(&self) {
        let mut before = 0;
        while let queued = self.queued.load(Relaxed)
            && before < queued
            && queued < FAIR_BATCH
        {
            before = queued;
            yield_now();
        }
    }

    /// For the writer: runs `commit` on so many of the queued writes.
    pub fn commit(&self, writes: usize, commit: impl FnOnce()) {
        self.queued.fetch_sub(writes, Relaxed);
        self.is_committing.store(true, Relaxed);
        commit();
        self.is_committing.store(false, Relaxed);
    }
}
