//! What a batch of writes must lock. `countersign_lock` takes the locks, and reads these fields.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::encoded::{EncodedWrite, RecordsAndAudit};

/// PostgreSQL has room for about 6,000 locks by default, which all replicas share.
const MAX_LOCKS: usize = 384;

#[derive(Clone, Default, Serialize)]
pub(super) struct Locks {
    /// Whether it locks the whole store, and so needs no other lock.
    is_alone: bool,
    changes: BTreeSet<String>,
    /// What it only needs to stay as it is.
    checks: BTreeSet<String>,
    /// The ids of the tasks that delete the records which they hold.
    ends: Vec<String>,
}

impl Locks {
    pub fn whole_store() -> Self {
        Self { is_alone: true, ..Self::default() }
    }

    pub fn checkpoints() -> Self {
        Self { changes: ["checkpoints".into()].into(), ..Self::default() }
    }

    pub fn task(id: &str) -> Self {
        Self { changes: [format!("task {id}")].into(), ..Self::default() }
    }

    pub fn records(written: &RecordsAndAudit) -> Self {
        if written.records.len() > MAX_LOCKS {
            return Self::whole_store();
        }
        let mut locks = Self::default();
        for record in &written.records {
            let is_changed = record.value.is_some() || record.deletes;
            let names = if is_changed { &mut locks.changes } else { &mut locks.checks };
            names.insert(format!("record {}", record.key));
        }
        locks
    }

    pub fn commit(write: &EncodedWrite) -> Self {
        let mut locks = Self::records(&write.records_and_audit);
        locks.add(Self::task(&write.id));
        locks.changes.extend(write.message.map(|(key, _)| format!("message {}", hex::encode(key))));
        // Only a task that stays open can take its owner past the limit.
        if write.open && write.max_open.is_some() {
            locks.changes.insert(format!("owner {} {}", write.tenant, write.owner));
        }
        if write.holds_records && !write.open {
            locks.ends.push(write.id.clone());
        }
        locks
    }

    pub fn add(&mut self, other: Self) {
        self.is_alone |= other.is_alone;
        self.changes.extend(other.changes);
        self.checks.extend(other.checks);
        self.ends.extend(other.ends);
    }

    pub fn has_room(&self) -> bool {
        self.changes.len() + self.checks.len() + self.ends.len() < MAX_LOCKS
    }
}
