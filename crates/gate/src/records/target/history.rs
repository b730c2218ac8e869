//! The value of a target's record: who holds its lock, and the changes that the gate has made.

use std::time::Duration;

use countersign_protocol::Timestamp;
use countersign_trust::{MasterKey, keyed_digest};
use serde::{Deserialize, Serialize};

use crate::model::{Ending, Plan, Reason};

/// How long plans warn of a call that may still arrive.
pub(super) const DOUBT_LASTS: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long after a target's last change the gate remembers its bad releases.
const ABANDONED_LAST: Duration = Duration::from_secs(400 * 24 * 3600);
/// Far more releases than a platform keeps to roll back to.
const MAX_ABANDONED: usize = 1000;
/// How many other changes a plan can wait through and still be recognised as a repeat.
const MAX_RECENT: usize = 100;

/// One task's change to a target. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetChange {
    pub(super) task: String,
    requester: String,
    tenant: String,
    /// A digest of the skill and the input. It is keyed, since an input may hold a secret.
    request: String,
    /// The same of the backend, the tool and the arguments.
    pub(super) call: String,
}

impl TargetChange {
    pub(super) fn of(key: &MasterKey, plan: &Plan) -> Self {
        Self {
            task: plan.task_id.clone(),
            requester: plan.requester.clone(),
            tenant: plan.tenant.clone(),
            request: keyed_digest(key, "request", &(&plan.skill, &plan.input)),
            call: keyed_digest(key, "call", &(&plan.server, &plan.tool, &plan.arguments)),
        }
    }

    pub(super) fn is_repeated_by(&self, other: &Self) -> bool {
        self.task != other.task && (self.request == other.request || self.call == other.call)
    }

    /// The ending of `repeat`, a duplicate of this change. It names this change's task only if the
    /// same caller owns both.
    pub(super) fn refuse(&self, repeat: &Self, what_this_does: &str) -> Ending {
        let visible = (&self.requester, &self.tenant) == (&repeat.requester, &repeat.tenant);
        let first =
            if visible { format!("Task {}", self.task) } else { "Another caller's request".into() };
        let ending = Ending::new(Reason::DuplicateRequest, format!("{first} {what_this_does}"));
        Ending { duplicate_of: visible.then(|| self.task.clone()), ..ending }
    }
}

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// The holder of the lock. It holds it from its intent until its call is answered or times out.
    pub(super) running: Option<TargetChange>,
    /// The changes whose call has been answered, and whose open task is watching the rollout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rolling_out: Vec<TargetChange>,
    /// The tasks that were watching a rollout when the latest rollback was made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) overtaken: Vec<String>,
    /// The latest changes that ran or may have, oldest first.
    pub(super) recent: Vec<TargetChange>,
    /// Rises by one with each of those.
    pub(super) changes: u64,
    /// When a task last ended whose change may yet take effect.
    pub(super) doubt_since: Option<Timestamp>,
    /// The identities of the releases that the gate has rolled back from, oldest first.
    pub abandoned: Vec<String>,
}

impl History {
    /// Adds a change that ran or may have.
    ///
    /// A new record starts its count at the time in milliseconds. The count is then higher than any
    /// that a waiting plan saw in an earlier record of this target, which has since expired.
    pub(super) fn add(&mut self, change: TargetChange, now: Timestamp) {
        self.changes = if self.changes == 0 { now.as_millis() as u64 } else { self.changes + 1 };
        push_within(&mut self.recent, change, MAX_RECENT);
    }

    /// Notes a rollback from this release, which overtakes every rollout that is being watched.
    pub(super) fn abandon(&mut self, release: String) {
        self.overtaken = self.rolling_out.iter().map(|change| change.task.clone()).collect();
        self.abandoned.retain(|earlier| *earlier != release);
        push_within(&mut self.abandoned, release, MAX_ABANDONED);
    }

    /// Frees a lock whose holder ended without freeing it. Its change may have run.
    pub(super) fn break_lock(&mut self, holder_ended: Timestamp) {
        if let Some(change) = self.running.take() {
            self.add(change, holder_ended);
        }
        self.doubt_since = Some(holder_ended);
    }

    /// Merges the records of a target's two names. They are written together, so they differ only
    /// after a rename, or if an earlier release wrote them.
    pub(super) fn merged(self, other: Self) -> Self {
        let (mut later, earlier) =
            if other.changes > self.changes { (other, self) } else { (self, other) };
        later.running = later.running.or(earlier.running);
        later.doubt_since = later.doubt_since.max(earlier.doubt_since);
        later.rolling_out = union(earlier.rolling_out, later.rolling_out);
        later.abandoned = union(earlier.abandoned, later.abandoned);
        later
    }

    /// How long after it is written the record can still matter.
    pub fn lifetime(&self, plan_expiry: Duration) -> Duration {
        plan_expiry.max(if self.abandoned.is_empty() { DOUBT_LASTS } else { ABANDONED_LAST })
    }
}

fn union<T: PartialEq>(mut earlier: Vec<T>, later: Vec<T>) -> Vec<T> {
    earlier.retain(|item| !later.contains(item));
    earlier.extend(later);
    earlier
}

/// Adds an item, and drops the oldest beyond `max`.
fn push_within<T>(list: &mut Vec<T>, item: T, max: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(max));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_whose_task_ended_with_the_lock_counts_as_made_and_in_doubt() {
        let [task, requester, tenant, request, call] = ["t", "r", "", "q", "c"].map(String::from);
        let change = TargetChange { task, requester, tenant, request, call };
        let mut history = History { running: Some(change.clone()), ..History::default() };
        let doubt_since = Some(Timestamp::from_millis(7));
        history.break_lock(Timestamp::from_millis(7));
        assert_eq!(
            history,
            History { recent: vec![change], changes: 7, doubt_since, ..History::default() }
        );
    }
}
