//! What the gate remembers of each target: its lock, and the changes that it has made there.

mod claim;

use std::time::Duration;

use countersign_engine::store::{RecordWrite, Store, StoreError};
use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};

pub(crate) use self::claim::claim_change;
use crate::action::Spellings;
use crate::ending::{Ending, Reason};
use crate::skill::Skill;
use crate::{Gate, Plan};

/// How long plans warn of a call that may still arrive.
const DOUBT_LASTS: Duration = Duration::from_secs(7 * 24 * 3600);
pub(crate) const RECORDS: &str = "gate/target/1/";
/// How long after a target's last change the gate remembers its bad releases.
const ABANDONED_LAST: Duration = Duration::from_secs(400 * 24 * 3600);
/// Far more releases than a platform keeps to roll back to.
const MAX_ABANDONED: usize = 1000;
/// How many other changes a plan can wait through and still be recognised as a repeat.
const MAX_RECENT: usize = 100;

/// One task's change to a target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Change {
    task: String,
    requester: String,
    tenant: String,
    /// Names the skill and input.
    request: String,
    /// Names the call.
    call: String,
}

impl Change {
    /// The names are keyed, since an input may hold a secret.
    fn of(gate: &Gate, plan: &Plan) -> Self {
        let key = &gate.storage.key;
        Self {
            task: plan.task_id.clone(),
            requester: plan.requester.clone(),
            tenant: plan.tenant.clone(),
            request: countersign_trust::keyed_digest(key, "request", &(&plan.skill, &plan.input)),
            call: countersign_trust::keyed_digest(
                key,
                "call",
                &(&plan.server, &plan.tool, &plan.arguments),
            ),
        }
    }

    fn is_repeated_by(&self, other: &Self) -> bool {
        self.task != other.task && (self.request == other.request || self.call == other.call)
    }

    /// Names this task only to the caller that owns it.
    fn refuse(&self, repeat: &Self, what_it_does: &str) -> Ending {
        let visible = (&self.requester, &self.tenant) == (&repeat.requester, &repeat.tenant);
        let first =
            if visible { format!("Task {}", self.task) } else { "Another caller's request".into() };
        let ending = Ending::new(Reason::DuplicateRequest, format!("{first} {what_it_does}"));
        Ending { duplicate_of: visible.then(|| self.task.clone()), ..ending }
    }
}

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct History {
    /// The lock. It lasts from the intent until the call is answered, which its timeouts bound.
    running: Option<Change>,
    /// The changes whose rollout a task is waiting for, as long as that task has not ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rolling_out: Vec<Change>,
    /// The tasks that were waiting for a rollout when the latest rollback was made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overtaken: Vec<String>,
    /// The latest changes that ran or may have, oldest first, and a number that each one raises.
    recent: Vec<Change>,
    changes: u64,
    /// When a change last ended that may yet take effect.
    doubt_since: Option<Timestamp>,
    /// The releases that the gate has rolled back from, oldest first.
    pub abandoned: Vec<String>,
}

impl History {
    /// A new record counts on from the time, so that it is ahead of any plan that saw an expired one.
    fn note(&mut self, change: Change, now: Timestamp) {
        self.changes = if self.changes == 0 { now.as_millis() as u64 } else { self.changes + 1 };
        push_within(&mut self.recent, change, MAX_RECENT);
    }

    fn break_lock(&mut self, holder_ended: Timestamp) {
        self.running.take().into_iter().for_each(|change| self.note(change, holder_ended));
        self.doubt_since = Some(holder_ended);
    }

    /// The records of a target's two spellings differ only where they were last written apart.
    fn merged(self, other: Self) -> Self {
        let (mut later, earlier) =
            if other.changes > self.changes { (other, self) } else { (self, other) };
        later.running = later.running.or(earlier.running);
        later.doubt_since = later.doubt_since.max(earlier.doubt_since);
        later.rolling_out = union(earlier.rolling_out, later.rolling_out);
        later.abandoned = union(earlier.abandoned, later.abandoned);
        later
    }

    /// How long after it is written the record can still matter.
    pub fn lifetime(&self, gate: &Gate) -> Duration {
        gate.expiry.max(if self.abandoned.is_empty() { DOUBT_LASTS } else { ABANDONED_LAST })
    }

    /// The version of the record, and the history as it stands.
    async fn read(store: &dyn Store, key: &str) -> Result<(u64, Self), StoreError> {
        let stored = async || {
            let record = store.record(key).await?;
            Ok::<_, StoreError>(record.map(|it| it.read::<Self>()).transpose()?.unwrap_or_default())
        };
        let ended_at = async |change: &Change| {
            Ok::<_, StoreError>(match store.head(&change.task).await? {
                Some(head) => head.state().is_terminal().then(|| head.updated()),
                None => Some(Timestamp::now()),
            })
        };
        let (mut version, mut history) = stored().await?;
        // A holder that ended without an outcome, as after a panic, leaves doubt and no lock. One
        // that ended in good order since the record was read has written it anew.
        while let Some(holder) = &history.running
            && let Some(ended) = ended_at(holder).await?
        {
            match stored().await? {
                (same, _) if same == version => history.break_lock(ended),
                newer => (version, history) = newer,
            }
        }
        for change in std::mem::take(&mut history.rolling_out) {
            if ended_at(&change).await?.is_none() {
                history.rolling_out.push(change);
            }
        }
        Ok((version, history))
    }
}

fn union<T: PartialEq>(mut earlier: Vec<T>, later: Vec<T>) -> Vec<T> {
    earlier.retain(|item| !later.contains(item));
    earlier.extend(later);
    earlier
}

/// Names a plan's target in the keys of records, once for each of its spellings.
pub(crate) fn names(skill: &Skill, plan: &Plan, spellings: Option<&Spellings>) -> Vec<String> {
    let mut names = match spellings {
        Some(Spellings { id, name }) => vec![id, name],
        None => vec![plan.target.as_ref().unwrap_or(&plan.skill)],
    };
    names.dedup();
    names.iter().map(|name| digest::of(&(&plan.server, skill.action.namespace(), name))).collect()
}

#[derive(Clone, Default)]
pub(crate) struct Target {
    /// The keys and versions of its records. A skill that is read-only or has no target has none.
    records: Vec<(String, u64)>,
    pub history: History,
}

impl Target {
    pub async fn read(
        gate: &Gate,
        skill: &Skill,
        plan: &Plan,
        spellings: Option<&Spellings>,
    ) -> Result<Self, StoreError> {
        let mut target = Self::default();
        if plan.target.is_none() || skill.read_only {
            return Ok(target);
        }
        for name in names(skill, plan, spellings) {
            let key = format!("{RECORDS}{name}");
            let (version, history) = History::read(&*gate.storage.store, &key).await?;
            target.history = target.history.merged(history);
            target.records.push((key, version));
        }
        Ok(target)
    }

    pub async fn has_changed(&self, gate: &Gate) -> Result<bool, StoreError> {
        for (key, version) in &self.records {
            if gate.storage.store.record(key).await?.map_or(0, |it| it.version) != *version {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn changes(&self) -> u64 {
        self.history.changes
    }

    pub fn is_locked(&self) -> bool {
        self.history.running.is_some()
    }

    pub fn is_rolling_out(&self) -> bool {
        !self.history.rolling_out.is_empty()
    }

    pub fn was_overtaken(&self, plan: &Plan) -> bool {
        self.history.overtaken.contains(&plan.task_id)
    }

    /// Refuses a change that is being made now, or that was made after `changes_seen` others.
    pub fn refuse_repeat(&self, gate: &Gate, plan: &Plan, changes_seen: u64) -> Result<(), Ending> {
        let (ours, History { running, rolling_out, recent, changes, .. }) =
            (Change::of(gate, plan), &self.history);
        if let Some(running) = running.iter().chain(rolling_out).find(|it| it.is_repeated_by(&ours))
        {
            return Err(running.refuse(&ours, "is making the same change now"));
        }
        let mut since = recent.iter().rev().take(changes.saturating_sub(changes_seen) as usize);
        since.find(|it| it.is_repeated_by(&ours)).map_or(Ok(()), |made| {
            Err(made.refuse(&ours, "made the same call after this one was asked for"))
        })
    }

    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let doubt = self.history.doubt_since.filter(|since| now.since(*since) < DOUBT_LASTS);
        let doubt = doubt.map(|since| format!("An earlier call to this target ended at {since} with no known outcome. It may have run, or may still arrive."));
        let busy = (self.is_locked() || self.is_rolling_out()).then(|| "Another change to this target is in progress, so these facts may soon be out of date.".into());
        doubt.into_iter().chain(busy).collect()
    }

    /// Takes the lock, on condition that nothing has changed since this was read. The release that
    /// the plan leaves is noted now, so that it is remembered however the task ends.
    pub fn lock(&mut self, gate: &Gate, plan: &Plan, leaves: Option<String>) -> Vec<RecordWrite> {
        self.history.running = Some(Change::of(gate, plan));
        if let Some(release) = leaves {
            self.history.overtaken =
                self.history.rolling_out.iter().map(|change| change.task.clone()).collect();
            self.history.abandoned.retain(|it| *it != release);
            push_within(&mut self.history.abandoned, release, MAX_ABANDONED);
        }
        self.write_if_unchanged(gate, &self.history)
    }

    /// Puts back what was read, for the holder of a lock that was taken since and never used.
    pub fn restore(&self, gate: &Gate) -> Vec<RecordWrite> {
        self.write(gate, &self.history)
    }

    /// Gives the lock up for a change whose rollout is now watched, unless that has been done.
    pub fn watch(&self, gate: &Gate, plan: &Plan) -> Vec<RecordWrite> {
        let mut history = self.history.clone();
        let Some(ours) = history.running.take_if(|holder| holder.task == plan.task_id) else {
            return Vec::new();
        };
        history.note(ours.clone(), Timestamp::now());
        history.rolling_out.push(ours);
        self.write(gate, &history)
    }

    /// Gives the lock up, and notes how the change ended.
    pub fn unlock(
        &self,
        gate: &Gate,
        plan: &Plan,
        ending: Option<&Ending>,
        now: Timestamp,
    ) -> Vec<RecordWrite> {
        let mut history = History { running: None, ..self.history.clone() };
        // A call that the tool refused is no reason to refuse another.
        if ending.is_none_or(|it| it.reason != Reason::ToolError) {
            history.note(Change::of(gate, plan), now);
        }
        if ending.is_some_and(|it| it.may_still_land) {
            history.doubt_since = Some(now);
        }
        self.write(gate, &history)
    }

    /// Notes that a change may yet take effect, on condition that nothing has changed.
    pub fn doubt(&self, gate: &Gate, now: Timestamp) -> Vec<RecordWrite> {
        self.write_if_unchanged(gate, &History { doubt_since: Some(now), ..self.history.clone() })
    }

    fn write(&self, gate: &Gate, history: &History) -> Vec<RecordWrite> {
        let due = Timestamp::now() + history.lifetime(gate);
        self.records.iter().map(|(key, _)| RecordWrite::put(key, history).due(due)).collect()
    }

    fn write_if_unchanged(&self, gate: &Gate, history: &History) -> Vec<RecordWrite> {
        let writes = self.write(gate, history).into_iter().zip(&self.records);
        writes.map(|(write, (_, version))| write.expecting(*version)).collect()
    }
}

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
        let change = Change { task, requester, tenant, request, call };
        let mut history = History { running: Some(change.clone()), ..History::default() };
        let doubt_since = Some(Timestamp::from_millis(7));
        history.break_lock(Timestamp::from_millis(7));
        assert_eq!(
            history,
            History { recent: vec![change], changes: 7, doubt_since, ..History::default() }
        );
    }
}
