//! Leases and claims, on the database's clock.

use std::time::Duration;

use countersign_engine::store::{Lease, StoreError, UnownedTurn};
use countersign_protocol::TaskState;

use super::Tables;
use crate::history::ProcessId;

pub struct LeaseRow {
    term: u64,
    expires: Duration,
    /// When it began to renew without a gap.
    since: Duration,
}

/// How long a replica that has been away leaves others' turns alone, so that they can renew too.
fn grace(lease: Duration) -> Duration {
    lease * 4 / 10
}

impl Tables {
    fn live_lease(&self, process: ProcessId, now: Duration) -> Option<&LeaseRow> {
        self.leases.get(&process).filter(|lease| lease.expires > now)
    }

    pub fn has_lease(&self, process: ProcessId, now: Duration) -> bool {
        self.live_lease(process, now).is_some()
    }

    /// It goes up whenever a lease is renewed after it has run out.
    pub fn term(&self, process: ProcessId) -> u64 {
        self.leases.get(&process).map_or(0, |lease| lease.term)
    }

    pub(super) fn check_lease(
        &self,
        needed: Lease,
        process: ProcessId,
        now: Duration,
    ) -> Result<(), StoreError> {
        match (needed, self.live_lease(process, now)) {
            (Lease::Unneeded, _) | (Lease::Live, Some(_)) => Ok(()),
            (Lease::Unbroken(term), Some(held)) if held.term == term => Ok(()),
            _ => Err(StoreError::LeaseLapsed),
        }
    }

    /// Returns the lease's term. `term` is the last that the process knows of.
    pub fn renew(&mut self, process: ProcessId, term: u64, lease: Duration, now: Duration) -> u64 {
        let fresh = LeaseRow { term, expires: Duration::ZERO, since: now };
        let row = self.leases.entry(process).or_insert(fresh);
        row.term += u64::from(row.expires <= now);
        if row.expires + grace(lease) <= now + lease {
            row.since = now;
        }
        row.expires = now + lease;
        row.term
    }

    pub fn claim(&mut self, name: String, process: ProcessId, now: Duration) -> bool {
        let is_anothers = |holder: &ProcessId| *holder != process && self.has_lease(*holder, now);
        let may = self.has_lease(process, now) && !self.claims.get(&name).is_some_and(is_anothers);
        if may {
            self.claims.insert(name, process);
        }
        may
    }

    pub fn unowned_turns(&self, me: ProcessId, lease: Duration, now: Duration) -> Vec<UnownedTurn> {
        let may_take = self.live_lease(me, now).is_some_and(|own| own.since + grace(lease) < now);
        let is_unowned = |runner: ProcessId| match self.leases.get(&runner) {
            Some(theirs) => runner == me || may_take && theirs.expires < now,
            None => true,
        };
        let open = self.open.iter().map(|id| &self.tasks[id]);
        open.filter(|task| task.head.state() == TaskState::Working)
            .filter(|task| task.runner.is_none_or(is_unowned))
            .map(|task| UnownedTurn { task_id: task.head.id.clone(), epoch: task.head.epoch })
            .collect()
    }
}
