//! What the gate remembers of each target: its lock, and the changes that it has made there.

use std::time::Duration;

use countersign_engine::store::{Life, RecordWrite};
use countersign_engine::{HandlerError, Ledger};
use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};

use crate::ending::{Ending, Reason};
use crate::skill::Skill;
use crate::stop::Stop;
use crate::{Gate, Plan};

/// How long plans warn of a call that may still arrive.
const DOUBT_LASTS: Duration = Duration::from_secs(7 * 24 * 3600);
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
            request: key.commit("request", &(&plan.skill, &plan.input)),
            call: key.commit("call", &(&plan.server, &plan.tool, &plan.arguments)),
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
    /// The lock. It lasts from intent to outcome, which the call's timeouts bound.
    running: Option<Change>,
    /// The latest changes that ran or may have, oldest first, and how many there have been.
    recent: Vec<Change>,
    changes: u64,
    /// When a change last ended that may yet take effect.
    doubt_since: Option<Timestamp>,
    /// The releases that the gate has rolled back from, oldest first.
    pub abandoned: Vec<String>,
}

impl History {
    fn note(&mut self, change: Change) {
        self.changes += 1;
        push_within(&mut self.recent, change, MAX_RECENT);
    }

    fn break_lock(&mut self, holder_ended: Timestamp) {
        self.running.take().into_iter().for_each(|change| self.note(change));
        self.doubt_since = Some(holder_ended);
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    /// Unset where nothing is locked: a skill that is read-only or has no target.
    key: Option<String>,
    pub version: u64,
    pub history: History,
}

impl Target {
    pub async fn read(gate: &Gate, skill: &Skill, plan: &Plan) -> Result<Self, HandlerError> {
        let store = &gate.storage.store;
        let name = plan.target.as_ref().filter(|_| !skill.read_only);
        let key = name.map(|name| {
            format!("gate/target/1/{}", digest::of(&(&plan.server, skill.action.namespace(), name)))
        });
        let record = match &key {
            Some(key) => store.record(key).await?,
            None => None,
        };
        let Some(record) = record else {
            return Ok(Self { key, version: 0, history: History::default() });
        };
        let mut history: History = serde_json::from_value(record.value)?;
        // A holder that ended without an outcome, as after a panic, leaves doubt and no lock.
        if let Some(holder) = &history.running {
            match store.head(&holder.task).await? {
                Some(head) if !head.state().is_terminal() => {}
                ended => history.break_lock(ended.map_or_else(Timestamp::now, |it| it.updated())),
            }
        }
        Ok(Self { key, version: record.version, history })
    }

    pub fn changes(&self) -> u64 {
        self.history.changes
    }

    pub fn is_locked(&self) -> bool {
        self.history.running.is_some()
    }

    /// Refuses a change that is being made now, or that was made after `changes_seen` others.
    pub fn refuse_repeat(&self, gate: &Gate, plan: &Plan, changes_seen: u64) -> Result<(), Ending> {
        let (ours, History { running, recent, changes, .. }) =
            (Change::of(gate, plan), &self.history);
        if let Some(running) = running.as_ref().filter(|it| it.is_repeated_by(&ours)) {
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
        let busy = self.is_locked().then(|| "Another change to this target is in progress, so these facts may soon be out of date.".into());
        doubt.into_iter().chain(busy).collect()
    }

    /// Takes the lock, on condition that nothing has changed since this was read. The release that
    /// the plan leaves is noted now, so that it is remembered however the task ends.
    pub fn lock(
        &mut self,
        gate: &Gate,
        plan: &Plan,
        leaves: Option<String>,
    ) -> Option<RecordWrite> {
        self.history.running = Some(Change::of(gate, plan));
        if let Some(release) = leaves {
            self.history.abandoned.retain(|it| *it != release);
            push_within(&mut self.history.abandoned, release, MAX_ABANDONED);
        }
        self.write(&self.history, Some(self.version))
    }

    /// Gives the lock up, and notes how the change ended.
    pub fn unlock(
        &self,
        gate: &Gate,
        plan: &Plan,
        ending: Option<&Ending>,
        now: Timestamp,
    ) -> Option<RecordWrite> {
        let mut history = History { running: None, ..self.history.clone() };
        // A call that the tool refused is no reason to refuse another.
        if ending.is_none_or(|it| it.reason != Reason::ToolError) {
            history.note(Change::of(gate, plan));
        }
        if ending.is_some_and(|it| it.may_still_land) {
            history.doubt_since = Some(now);
        }
        self.write(&history, None)
    }

    fn write(&self, history: &History, expected: Option<u64>) -> Option<RecordWrite> {
        Some(RecordWrite { expected, ..RecordWrite::put(self.key.clone()?, history) })
    }
}

fn push_within<T>(list: &mut Vec<T>, item: T, max: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(max));
}

/// Makes this the one task in its tenant that asks approvers for this change. It is no lock: a
/// different change goes ahead, as does one on newer facts or one that needs no approval.
/// Returns the key of the claim.
pub(crate) async fn claim_change(
    gate: &Gate,
    ledger: &Ledger<'_>,
    skill: &Skill,
    plan: &Plan,
) -> Result<Option<String>, Stop> {
    if plan.target.is_none() {
        return Ok(None);
    }
    let ours = Change::of(gate, plan);
    let change =
        (&plan.tenant, &ours.call, &plan.setup, plan.shadow, skill.action.preconditions(plan));
    let key = format!("gate/waiting/1/{}", gate.storage.key.commit("waiting", &change));
    loop {
        if let Some(record) = gate.storage.store.record(&key).await? {
            let first: Change = serde_json::from_value(record.value).map_err(HandlerError::from)?;
            return if first.task == ours.task {
                Ok(Some(key))
            } else {
                Err(first.refuse(&ours, "already asks for the same change").into())
            };
        }
        if ledger
            .write(RecordWrite::put(&key, &ours).expecting(0).lasting(Life::UntilTaskEnds))
            .await?
        {
            return Ok(Some(key));
        }
    }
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
            History { recent: vec![change], changes: 1, doubt_since, ..History::default() }
        );
    }
}
