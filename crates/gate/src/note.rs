//! What the gate keeps in a task's head from one commit to the next.

use std::collections::{BTreeMap, BTreeSet};

use countersign_engine::Head;
use countersign_engine::store::{StoreError, Write};
use countersign_protocol::{TaskState, Timestamp, json};
use countersign_trust::{MasterKey, digest};
use serde::{Deserialize, Serialize};

use crate::audit::{Mark, Record};

/// What has been audited so far, and what the receipt will cover. This is a stored format: only
/// add members that have defaults.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    pub records: u64,
    pub last_record: Option<String>,
    pub plans: u32,
    pub votes: usize,
    pub calls: u32,
    pub has_waited: bool,
    /// The time of the first message; since when the task has been paused, and for how long before.
    pub opened_at: Option<Timestamp>,
    pub paused_at: Option<Timestamp>,
    pub waited_ms: u64,
    pub person: String,
    /// The id and digest of the last message that a turn took.
    pub request: (String, String),
    /// The digests of the task's artifacts, by id, and that of the result's data.
    pub artifacts: BTreeMap<String, String>,
    pub result: Option<String>,
    /// The keys of the task's entries in the index of waiting requests.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inbox: BTreeSet<String>,
}

impl Note {
    pub fn time(&mut self, state: TaskState, now: Timestamp) {
        self.opened_at.get_or_insert(now);
        if let Some(since) =
            std::mem::replace(&mut self.paused_at, state.is_paused().then_some(now))
        {
            self.waited_ms += now.since(since).as_millis() as u64;
        }
    }

    /// Adds records to the end of the task's audit chain, and puts the note back in its head.
    pub fn close(
        mut self,
        write: &mut Write,
        records: Vec<Record>,
        key: &MasterKey,
        after: Option<Mark>,
    ) {
        for record in records {
            let record = Record {
                task_id: Some(write.head.id.clone()),
                index: self.records,
                previous: self.last_record.take(),
                after: after.clone(),
                ..record
            };
            let record = record.in_tenant(&write.head.owner.tenant).authenticated(key);
            (self.records, self.last_record) = (self.records + 1, Some(digest::of(&record)));
            write.audit.push(json::to_value(&record));
        }
        write.head.note = json::to_value(&self);
    }

    pub fn of(head: &Head) -> Result<Self, StoreError> {
        let note = Option::deserialize(&head.note).map_err(|it| StoreError::Failed(it.to_string()));
        Ok(note?.unwrap_or_default())
    }
}
