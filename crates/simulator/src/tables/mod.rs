//! The simulated database: plain collections, with the rules of a write as PostgreSQL has them.

mod leases;
mod records;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_engine::store::{Checkpoint, Fingerprint, SearchEntry, Webhook};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

pub use self::leases::LeaseRow;
pub use self::records::RecordRow;
pub use self::tasks::TaskRow;
use crate::history::ProcessId;

#[derive(Default)]
pub struct Tables {
    pub tasks: BTreeMap<String, TaskRow>,
    /// The ids of those that have not ended.
    pub open: BTreeSet<String>,
    pub messages: BTreeMap<Fingerprint, (String, Fingerprint)>,
    /// By task id and webhook id.
    pub webhooks: BTreeMap<(String, String), Webhook>,
    pub records: BTreeMap<String, RecordRow>,
    /// A record's number is its index and one.
    pub audit: Vec<AuditEntry>,
    pub checkpoints: BTreeMap<u64, Checkpoint>,
    pub search: BTreeMap<i64, SearchEntry>,
    pub indexed_through: u64,
    pub leases: BTreeMap<ProcessId, LeaseRow>,
    pub claims: BTreeMap<String, ProcessId>,
    /// Who is told of others' commits, by task and version.
    pub listeners: BTreeMap<ProcessId, UnboundedSender<(String, u64)>>,
    /// The last number that was given to a task or to a record's version.
    last_number: u64,
}

pub struct AuditEntry {
    pub record: Value,
    pub checkpoint: Option<u64>,
    pub origin: Origin,
    /// That of its sender's lease, when it was stored.
    pub term: u64,
}

/// Who sent a write, and when by the true time.
#[derive(Clone, Copy)]
pub struct Origin {
    pub process: ProcessId,
    pub sent: Duration,
}

impl Tables {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
