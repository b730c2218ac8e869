//! Reading a target's record, and the writes that take and free its lock.

use std::time::Duration;

use countersign_engine::gate_api::store::{OpenStore, RecordWrite, Store, StoreError};
use countersign_protocol::Timestamp;
use countersign_trust::digest;

use super::history::{DOUBT_LASTS, History, TargetChange};
use crate::model::{Ending, Plan, Reason, TargetNames};
use crate::records::read_or_default;
use crate::rules::SkillProfile;

pub const PREFIX: &str = "gate/target/1/";

/// What stands for a plan's target in the keys of records: a digest of each of its names.
pub fn key_names(skill: &SkillProfile, plan: &Plan, names: Option<&TargetNames>) -> Vec<String> {
    let mut names = match names {
        Some(TargetNames { id, name }) => vec![id, name],
        None => vec![plan.target.as_ref().unwrap_or(&plan.skill)],
    };
    names.dedup();
    names.iter().map(|name| digest::of(&(&plan.server, &skill.namespace, name))).collect()
}

/// A target as one plan read it.
#[derive(Clone)]
pub struct Target {
    /// The key and version of each of its records. A skill that is read-only or has no target has
    /// none, so it takes no lock and every write below is empty.
    records: Vec<(String, u64)>,
    pub history: History,
    /// The plan's own change.
    ours: TargetChange,
    plan_expiry: Duration,
}

impl Target {
    pub async fn read(
        storage: &OpenStore,
        skill: &SkillProfile,
        plan: &Plan,
        names: Option<&TargetNames>,
        plan_expiry: Duration,
    ) -> Result<Self, StoreError> {
        let (mut records, mut history) = (Vec::new(), History::default());
        if plan.target.is_some() && !skill.read_only {
            for name in key_names(skill, plan, names) {
                let key = format!("{PREFIX}{name}");
                let (version, stored) = read_history(&*storage.store, &key).await?;
                history = history.merged(stored);
                records.push((key, version));
            }
        }
        Ok(Self { records, history, ours: TargetChange::of(&storage.key, plan), plan_expiry })
    }

    /// Whether anyone has written its records since they were read.
    pub async fn has_changed(&self, store: &dyn Store) -> Result<bool, StoreError> {
        for (key, version) in &self.records {
            if store.record(key).await?.map_or(0, |record| record.version) != *version {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Its count of changes, to pass to [`refuse_repeat`](Self::refuse_repeat) later.
    pub fn changes(&self) -> u64 {
        self.history.changes
    }

    pub fn is_locked(&self) -> bool {
        self.history.running.is_some()
    }

    pub fn is_rolling_out(&self) -> bool {
        !self.history.rolling_out.is_empty()
    }

    /// Whether a rollback was made while the plan's own rollout was being watched.
    pub fn was_overtaken(&self) -> bool {
        self.history.overtaken.contains(&self.ours.task)
    }

    /// Refuses the plan if another task is making the same change now, or has made it since the
    /// count of changes was `changes_seen`.
    pub fn refuse_repeat(&self, changes_seen: u64) -> Result<(), Ending> {
        let History { running, rolling_out, recent, changes, .. } = &self.history;
        let is_same = |other: &&TargetChange| other.is_repeated_by(&self.ours);
        if let Some(first) = running.iter().chain(rolling_out).find(is_same) {
            return Err(first.refuse(&self.ours, "is making the same change now"));
        }
        let mut since = recent.iter().rev().take(changes.saturating_sub(changes_seen) as usize);
        match since.find(is_same) {
            Some(first) => {
                Err(first.refuse(&self.ours, "made the same call after this one was asked for"))
            }
            None => Ok(()),
        }
    }

    /// What approvers should know of other changes to this target.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(since) = self.history.doubt_since.filter(|at| now.since(*at) < DOUBT_LASTS) {
            warnings.push(format!(
                "An earlier call to this target ended at {since} with no known outcome. \
                 It may have run, or may still arrive."
            ));
        }
        if self.is_locked() || self.is_rolling_out() {
            let busy = "Another change to this target is in progress, \
                 so these facts may soon be out of date.";
            warnings.push(busy.into());
        }
        warnings
    }

    /// Takes the lock, on condition that the records are as they were read.
    ///
    /// `abandons` is the release that a rollback leaves. It is noted now, so that it is remembered
    /// however the task ends.
    pub fn lock(&mut self, abandons: Option<String>) -> Vec<RecordWrite> {
        self.history.running = Some(self.ours.clone());
        if let Some(release) = abandons {
            self.history.abandon(release);
        }
        self.put_if_unchanged(&self.history)
    }

    /// Writes back what was read. This undoes a [`lock`](Self::lock) whose call was never made.
    pub fn restore(&self) -> Vec<RecordWrite> {
        self.put(&self.history)
    }

    /// Frees the lock, and lists the change as rolling out. Empty if that has been done already.
    pub fn unlock_for_rollout(&self) -> Vec<RecordWrite> {
        let mut history = self.history.clone();
        let Some(ours) = history.running.take_if(|holder| holder.task == self.ours.task) else {
            return Vec::new();
        };
        history.add(ours.clone(), Timestamp::now());
        history.rolling_out.push(ours);
        self.put(&history)
    }

    /// Frees the lock, and notes how the change ended: with a result, or with `ending`.
    pub fn unlock(&self, ending: Option<&Ending>, now: Timestamp) -> Vec<RecordWrite> {
        let mut history = History { running: None, ..self.history.clone() };
        // If the tool refused the call, an equal request is no duplicate.
        if ending.is_none_or(|ending| ending.reason != Reason::ToolError) {
            history.add(self.ours.clone(), now);
        }
        if ending.is_some_and(|ending| ending.may_still_land) {
            history.doubt_since = Some(now);
        }
        self.put(&history)
    }

    /// Notes that the change may yet take effect, on condition that the records are unchanged.
    pub fn mark_may_still_land(&self, now: Timestamp) -> Vec<RecordWrite> {
        self.put_if_unchanged(&History { doubt_since: Some(now), ..self.history.clone() })
    }

    fn put(&self, history: &History) -> Vec<RecordWrite> {
        let due = Timestamp::now() + history.lifetime(self.plan_expiry);
        self.records.iter().map(|(key, _)| RecordWrite::put(key, history).due(due)).collect()
    }

    fn put_if_unchanged(&self, history: &History) -> Vec<RecordWrite> {
        let writes = self.put(history).into_iter().zip(&self.records);
        writes.map(|(write, (_, version))| write.expecting(*version)).collect()
    }
}

/// A record's version and history, without the lock or the rollout of any task that has ended.
async fn read_history(store: &dyn Store, key: &str) -> Result<(u64, History), StoreError> {
    let ended_at = async |change: &TargetChange| {
        Ok::<_, StoreError>(match store.head(&change.task).await? {
            Some(head) => head.state().is_terminal().then(|| head.updated()),
            None => Some(Timestamp::now()),
        })
    };
    let (mut version, mut history): (_, History) = read_or_default(store, key).await?;
    // The holder has ended, so read the record again. If it has changed, the holder freed the lock
    // in the meantime. If not, it ended without doing so, as after a panic, and the lock is broken.
    while let Some(holder) = &history.running
        && let Some(ended) = ended_at(holder).await?
    {
        match read_or_default(store, key).await? {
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
