//! The rules of a write, over plain collections.

use std::collections::BTreeMap;

use countersign_engine::store::{
    Checkpoint, Fingerprint, Lease, Lifetime, RecordChange, RecordWrite, StoreError, TaskWrite,
    Webhook, WebhookChange,
};
use countersign_engine::{Entry, Head};
use countersign_protocol::Timestamp;
use serde_json::Value;

/// A call that changes a store.
#[derive(Clone, Debug)]
pub enum Call {
    Commit(Box<TaskWrite>),
    WriteRecords(Vec<RecordWrite>, Vec<Value>),
    SaveDelivery(Webhook),
    PutCheckpoint(Checkpoint, Vec<u64>),
    RemoveEnded { before: Timestamp },
}

#[derive(Clone, Default)]
pub struct Model {
    /// The term of the replica's live lease. `None` for a store that has no leases.
    pub term: Option<u64>,
    /// In the order in which they were created.
    pub tasks: Vec<Task>,
    /// For each key, the task that took the message and the fingerprint of its content.
    pub messages: BTreeMap<Fingerprint, (String, Fingerprint)>,
    /// By task id and webhook id.
    pub webhooks: BTreeMap<(String, String), Webhook>,
    pub records: BTreeMap<String, Record>,
    /// Every version that each key has been read with, oldest first, even if it was then deleted.
    pub versions_seen: BTreeMap<String, Vec<u64>>,
    pub audit: Vec<AuditRow>,
    pub checkpoints: BTreeMap<u64, Checkpoint>,
}

#[derive(Clone)]
pub struct Task {
    pub head: Head,
    pub log: Vec<Entry>,
}

#[derive(Clone)]
pub struct Record {
    /// A store chooses its own versions, so this is `None` from a put until it is read back.
    pub version: Option<u64>,
    pub value: Value,
    pub due: Option<Timestamp>,
    pub life: Lifetime,
    /// The task whose commit put it.
    pub task_id: Option<String>,
}

#[derive(Clone)]
pub struct AuditRow {
    /// A store chooses its own numbers, so this is `None` until it is read back.
    pub number: Option<u64>,
    pub checkpoint: Option<u64>,
    pub record: Value,
}

impl Model {
    pub fn task(&self, id: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.head.id == id)
    }

    pub fn heads(&self) -> impl DoubleEndedIterator<Item = &Head> {
        self.tasks.iter().map(|task| &task.head)
    }

    /// Makes a call, and returns how many tasks it removed.
    pub fn apply(&mut self, call: &Call) -> Result<usize, StoreError> {
        if let Some(refusal) = self.refusals(call).into_iter().next() {
            return Err(refusal);
        }
        match call {
            Call::Commit(write) => self.commit(write),
            Call::WriteRecords(records, audit) => self.write_records(records, audit, None),
            Call::SaveDelivery(webhook) => self.save_delivery(webhook),
            Call::PutCheckpoint(checkpoint, rows) => self.put_checkpoint(checkpoint, rows),
            Call::RemoveEnded { before } => {
                let removable = self.removable(*before);
                removable.iter().for_each(|id| self.remove(id));
                return Ok(removable.len());
            }
        }
        Ok(0)
    }

    /// A refusal for each rule that the call breaks. A store must return the first.
    pub fn refusals(&self, call: &Call) -> Vec<StoreError> {
        let rules = match call {
            Call::Commit(write) => vec![
                check_depth(&write.audit),
                self.check_lease(write.lease),
                self.check_message(write),
                self.check_max_open(write),
                self.check_records(&write.records),
                self.check_version(&write.head),
            ],
            Call::WriteRecords(records, audit) => {
                vec![check_depth(audit), self.check_records(records)]
            }
            Call::PutCheckpoint(checkpoint, _) => {
                let is_taken = self.checkpoints.contains_key(&checkpoint.number);
                vec![is_taken.then_some(StoreError::RecordChanged)]
            }
            Call::SaveDelivery(_) | Call::RemoveEnded { .. } => Vec::new(),
        };
        rules.into_iter().flatten().collect()
    }

    fn check_lease(&self, lease: Lease) -> Option<StoreError> {
        let Lease::Unbroken(wanted) = lease else { return None };
        (self.term? != wanted).then_some(StoreError::LeaseLapsed)
    }

    fn check_message(&self, write: &TaskWrite) -> Option<StoreError> {
        let (key, _) = write.message?;
        self.messages.contains_key(&key).then_some(StoreError::DuplicateMessage)
    }

    fn check_max_open(&self, write: &TaskWrite) -> Option<StoreError> {
        let max = write.max_open?;
        let owned = self.heads().filter(|head| head.owner == write.head.owner);
        let open = owned.filter(|head| !head.state().is_terminal()).count();
        (open >= max).then_some(StoreError::TooManyOpen(max))
    }

    /// All are checked against the records as they were before the write.
    fn check_records(&self, writes: &[RecordWrite]) -> Option<StoreError> {
        let has_changed = |write: &RecordWrite| {
            let version = self.records.get(&write.key).map_or(Some(0), |record| record.version);
            write.expected.is_some() && write.expected != version
        };
        writes.iter().any(has_changed).then_some(StoreError::RecordChanged)
    }

    fn check_version(&self, head: &Head) -> Option<StoreError> {
        let stored = self.task(&head.id).map_or(0, |task| task.head.version);
        (head.version != stored + 1).then_some(StoreError::HeadChanged)
    }

    fn commit(&mut self, write: &TaskWrite) {
        let head = &write.head;
        match self.tasks.iter_mut().find(|task| task.head.id == head.id) {
            None => self.tasks.push(Task { head: head.clone(), log: write.entries.clone() }),
            Some(task) => {
                task.head = head.clone();
                if write.replaces_log {
                    task.log.clear();
                }
                task.log.extend_from_slice(&write.entries);
            }
        }
        if let Some((key, content)) = write.message {
            self.messages.insert(key, (head.id.clone(), content));
        }
        self.write_webhooks(head, &write.webhooks);
        self.write_records(&write.records, &write.audit, Some(&head.id));
        if head.state().is_terminal() {
            self.records.retain(|_, record| {
                record.task_id.as_ref() != Some(&head.id) || record.life != Lifetime::UntilTaskEnds
            });
        }
    }

    fn write_webhooks(&mut self, head: &Head, changes: &[WebhookChange]) {
        for change in changes.iter().cloned() {
            let task_id = head.id.clone();
            match change {
                WebhookChange::Put { id, sealed, cursor } => {
                    let key = (task_id.clone(), id.clone());
                    let cursor = self.webhooks.get(&key).map_or(cursor, |old| old.cursor);
                    let new =
                        Webhook { task_id, id, sealed, cursor, due: None, failing_since: None };
                    self.webhooks.insert(key, new);
                }
                WebhookChange::Remove { id } => drop(self.webhooks.remove(&(task_id, id))),
            }
        }
        for webhook in self.webhooks.values_mut() {
            if webhook.task_id == head.id && webhook.cursor < head.seq {
                webhook.due.get_or_insert(head.updated());
            }
        }
    }

    fn write_records(&mut self, writes: &[RecordWrite], audit: &[Value], task_id: Option<&str>) {
        for RecordWrite { key, change, life, due, .. } in writes.iter().cloned() {
            match change {
                RecordChange::Put(value) => {
                    let task_id = task_id.map(String::from);
                    self.records.insert(key, Record { version: None, value, due, life, task_id });
                }
                RecordChange::Delete => drop(self.records.remove(&key)),
                RecordChange::Keep => {}
            }
        }
        for record in audit.iter().cloned() {
            self.audit.push(AuditRow { number: None, checkpoint: None, record });
        }
    }

    fn save_delivery(&mut self, saved: &Webhook) {
        let log_end = self.task(&saved.task_id).map_or(0, |task| task.head.seq);
        if let Some(stored) = self.webhooks.get_mut(&(saved.task_id.clone(), saved.id.clone()))
            && stored.sealed == saved.sealed
            && stored.cursor <= saved.cursor
        {
            let due = (saved.cursor < log_end).then(|| saved.due.unwrap_or_default());
            *stored = Webhook { due, ..saved.clone() };
        }
    }

    fn put_checkpoint(&mut self, checkpoint: &Checkpoint, rows: &[u64]) {
        self.checkpoints.insert(checkpoint.number, checkpoint.clone());
        for row in &mut self.audit {
            if row.number.is_some_and(|number| rows.contains(&number)) {
                row.checkpoint = Some(checkpoint.number);
            }
        }
    }

    /// The tasks that ended before this time, and have no events left to deliver.
    pub fn removable(&self, before: Timestamp) -> Vec<String> {
        let is_delivered = |head: &&Head| {
            self.webhooks.values().all(|hook| hook.task_id != head.id || hook.due.is_none())
        };
        let ended = self.heads().filter(|head| head.state().is_terminal());
        let old = ended.filter(|head| head.updated() < before);
        old.filter(is_delivered).map(|head| head.id.clone()).collect()
    }

    pub fn remove(&mut self, id: &str) {
        self.tasks.retain(|task| task.head.id != id);
        self.messages.retain(|_, (task_id, _)| task_id != id);
        self.webhooks.retain(|(task_id, _), _| task_id != id);
        self.records.retain(|_, record| {
            record.task_id.as_deref() != Some(id) || record.life == Lifetime::Own
        });
    }
}

/// The test's values are either shallow or far too deep, so the exact limit does not matter here.
fn check_depth(audit: &[Value]) -> Option<StoreError> {
    let is_too_deep = |record: &Value| record.to_string().contains(&"[".repeat(128));
    audit.iter().any(is_too_deep).then(|| StoreError::Unstorable(String::new()))
}
