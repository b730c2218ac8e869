//! Writing to the store, and then waking whoever waits for the write.

use countersign_protocol::{Error, Timestamp};
use countersign_trust::Identity;
use serde_json::Value;

use super::engine::Engine;
use super::jobs;
use crate::Observation;
use crate::store::{Lease, Lifetime, StoreError, TaskWrite};

impl Engine {
    /// Makes a draft ready to commit: runs the commit hook, and gives it the task's next version.
    pub(super) fn prepare(&self, draft: &mut TaskWrite) -> Result<(), StoreError> {
        if let Some(hook) = &self.agent.commit_hook {
            hook.annotate(draft, Timestamp::now())?;
        }
        draft.head.version += 1;
        draft.head.holds_records |=
            draft.records.iter().any(|record| record.life == Lifetime::UntilTaskEnds);
        draft.lease = Lease::Live;
        Ok(())
    }

    /// Commits a draft, and only then wakes those who wait for it.
    ///
    /// They are woken after an outage too, since the write may have been stored. That is safe
    /// because waking only makes them read the store.
    pub(super) async fn commit(&self, draft: &TaskWrite) -> Result<(), StoreError> {
        let committed = self.store().commit(draft).await;
        if committed.as_ref().err().is_none_or(StoreError::is_outage) {
            self.wake_waiters(draft, committed.is_ok());
        }
        committed.inspect(|()| self.observe(Observation::Audited(&draft.audit)))
    }

    fn wake_waiters(&self, draft: &TaskWrite, is_stored: bool) {
        let head = &draft.head;
        self.watchers.notify(&head.id, head.version, is_stored);
        if let Some(at) = head.timer() {
            self.next_timer.schedule(at);
        }
        if !head.webhooks.is_empty() {
            self.outbox().notify_one();
        }
        let is_soon = |due| due < Timestamp::now() + jobs::LONGEST_SLEEP;
        if draft.records.iter().any(|record| record.due.is_some_and(is_soon)) {
            self.due_records().notify_one();
        }
    }

    /// Puts a refusal in the audit trail, if the agent keeps one.
    pub async fn audit_refusal(&self, caller: &Identity, error: &Error) -> Result<(), StoreError> {
        let hook = self.agent.commit_hook.as_ref();
        match hook.and_then(|hook| hook.refusal(caller, error, Timestamp::now())) {
            Some(record) => self.audit(record).await,
            None => Ok(()),
        }
    }

    /// Writes an audit record that belongs to no task's commit.
    pub async fn audit(&self, record: Value) -> Result<(), StoreError> {
        let audit = [record];
        self.store().write_records(&[], &audit).await?;
        self.observe(Observation::Audited(&audit));
        Ok(())
    }
}
