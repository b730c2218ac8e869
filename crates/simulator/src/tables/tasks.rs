//! Committing and removing tasks.

use std::time::Duration;

use countersign_engine::store::{Lifetime, StoreError, TaskWrite, Webhook, WebhookChange};
use countersign_engine::{Entry, Head};
use countersign_protocol::Timestamp;

use super::records::check_depth;
use super::{Origin, Tables};
use crate::history::ProcessId;

#[derive(Default)]
pub struct TaskRow {
    /// Orders tasks that have the same time.
    pub number: u64,
    pub head: Head,
    pub log: Vec<Entry>,
    /// The process that began its present epoch, unless that has disowned it.
    pub runner: Option<ProcessId>,
}

impl Tables {
    /// The first rule that a write breaks.
    pub fn refusal(
        &self,
        write: &TaskWrite,
        by: ProcessId,
        now: Duration,
    ) -> Result<(), StoreError> {
        let head = &write.head;
        check_depth(&write.records, write.audit.iter().chain([&head.saved, &head.note]))?;
        self.check_lease(write.lease, by, now)?;
        if write.message.is_some_and(|(key, _)| self.messages.contains_key(&key)) {
            return Err(StoreError::DuplicateMessage);
        }
        let owned = self.open.iter().filter(|id| self.tasks[*id].head.owner == head.owner);
        if let Some(max) = write.max_open.filter(|max| owned.count() >= *max) {
            return Err(StoreError::TooManyOpen(max));
        }
        self.check_versions(&write.records)?;
        let stored = self.tasks.get(&head.id).map_or(0, |task| task.head.version);
        if head.version == stored + 1 { Ok(()) } else { Err(StoreError::HeadChanged) }
    }

    /// Stores a write that has no [`refusal`](Self::refusal).
    pub fn commit(&mut self, write: TaskWrite, origin: Origin) {
        let TaskWrite { head, entries, .. } = write;
        let id = head.id.clone();
        if let Some((key, content)) = write.message {
            self.messages.insert(key, (id.clone(), content));
        }
        self.change_webhooks(&head, write.webhooks);
        self.apply_records(write.records, write.audit, Some(&id), origin);
        if !head.state().is_terminal() {
            self.open.insert(id.clone());
        } else {
            self.open.remove(&id);
            if head.holds_records {
                self.delete_held(&id, &[Lifetime::UntilTaskEnds]);
            }
        }
        self.listeners.retain(|process, listener| {
            *process == origin.process || listener.send((id.clone(), head.version)).is_ok()
        });
        let number = self.next_number();
        let task = self.tasks.entry(id).or_insert_with(|| TaskRow { number, ..TaskRow::default() });
        if task.head.version == 0 || task.head.epoch != head.epoch {
            task.runner = Some(origin.process);
        }
        if write.replaces_log {
            task.log.clear();
        }
        task.log.extend(entries);
        task.head = head;
    }

    fn change_webhooks(&mut self, head: &Head, changes: Vec<WebhookChange>) {
        for change in changes {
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
        for id in &head.webhooks {
            let webhook = self.webhooks.get_mut(&(head.id.clone(), id.clone()));
            if let Some(behind) = webhook.filter(|webhook| webhook.cursor < head.seq) {
                behind.due.get_or_insert(head.updated());
            }
        }
    }

    pub fn webhooks_of(&self, task_id: &str) -> impl Iterator<Item = &Webhook> {
        let from = self.webhooks.range((task_id.into(), String::new())..).map(|(_, hook)| hook);
        from.take_while(move |webhook| webhook.task_id == task_id)
    }

    pub fn remove_ended(&mut self, before: Timestamp, limit: usize) -> usize {
        let is_removable = |head: &&Head| {
            head.state().is_terminal()
                && head.updated() < before
                && self.webhooks_of(&head.id).all(|webhook| webhook.due.is_none())
        };
        let ended = self.tasks.values().map(|task| &task.head).filter(is_removable);
        let ended: Vec<_> = ended.take(limit).map(|head| head.id.clone()).collect();
        for id in &ended {
            self.tasks.remove(id);
            self.messages.retain(|_, (task_id, _)| task_id != id);
            self.webhooks.retain(|(task_id, _), _| task_id != id);
            self.delete_held(id, &[Lifetime::UntilTaskEnds, Lifetime::WithTask]);
        }
        ended.len()
    }
}
