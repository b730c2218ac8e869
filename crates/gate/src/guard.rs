//! Guards on the blast radius. Each counts in the store, and a change is counted in the commit of
//! its intent, on condition that nobody has counted another since.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_engine::store::{RecordChange, RecordWrite, StoreError};
use countersign_protocol::Timestamp;
use countersign_trust::digest;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::approval::Seats;
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::freeze::{self, Freeze};
use crate::settings::{self, Mistake, Per, suggest};
use crate::skill::Skill;
use crate::{Gate, Plan, target};

pub(crate) const RECORDS: &str = "gate/guard/1/";
/// The least time for which a count is kept, so that a window can be made longer.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Guard {
    name: String,
    skills: Vec<String>,
    per: Per,
    window: Duration,
    max_changes: Option<u32>,
    max_cost: Option<u64>,
    reason: Reason,
    approval: Option<Seats>,
}

/// A guard's demand for more approval. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub why: String,
    pub seats: String,
}

/// One change's time and cost. This is a stored format.
type Spent = (Timestamp, u64);

impl Guard {
    pub fn prepare(
        name: &str,
        guard: &settings::Guard,
        skills: &BTreeMap<String, Skill>,
    ) -> Result<Self, Mistake> {
        let mistake = |key, problem: String, advice: String| {
            Mistake::new(&["guards", name, key], problem, advice)
        };
        if let Some(unknown) = guard.skills.iter().flatten().find(|id| !skills.contains_key(*id)) {
            return Err(mistake(
                "skills",
                format!("there is no skill {unknown:?}"),
                suggest(unknown, skills.keys()),
            ));
        }
        let has_maximum = guard.max_changes.is_some() || guard.max_cost.is_some();
        let (window, max_changes, per, reason) =
            match (guard.cooldown, guard.window) {
                (Some(cooldown), None) if !has_maximum => {
                    (cooldown.0, Some(1), Per::Target, Reason::Cooldown)
                }
                (None, Some(window)) if has_maximum => {
                    (window.0, guard.max_changes, Per::Fleet, Reason::BudgetExceeded)
                }
                _ => return Err(mistake(
                    "window",
                    "the guard does not say what it limits".into(),
                    "give it a `cooldown`; or a `window` with `max_changes`, `max_cost` or both"
                        .into(),
                )),
            };
        let approval = guard.approval.as_deref().map(str::parse).transpose();
        let changing =
            || skills.values().filter(|it| !it.read_only).map(|it| it.id.clone()).collect();
        Ok(Self {
            name: name.into(),
            skills: guard.skills.clone().unwrap_or_else(changing),
            per: guard.per.unwrap_or(per),
            approval: approval.map_err(|problem| {
                mistake(
                    "approval",
                    problem,
                    "write seats as `[N of] GROUP`, joined by `and`".into(),
                )
            })?,
            max_cost: guard.max_cost,
            window,
            max_changes,
            reason,
        })
    }

    /// One person's identities share a count. So do a target's spellings, which each have a record.
    fn keys(&self, person: &str, skill: &Skill, case: &Case, plan: &Plan) -> Vec<String> {
        let whose = match self.per {
            Per::Person => vec![digest::of(&(&plan.tenant, person.to_lowercase()))],
            Per::Target => target::names(skill, plan, case.spellings.as_ref()),
            Per::Fleet => vec!["fleet".into()],
        };
        whose.iter().map(|whose| format!("{RECORDS}{}/{whose}", self.name)).collect()
    }

    /// How long after it is written the record with this key can still matter, if it is this guard's.
    pub fn lifetime_of(&self, key: &str) -> Option<Duration> {
        let (name, _) = key.strip_prefix(RECORDS)?.rsplit_once('/')?;
        (name == self.name).then(|| self.lifetime())
    }

    fn lifetime(&self) -> Duration {
        self.window.max(SHORTEST_LIFETIME)
    }

    fn within_window(&self, spent: &[Spent], now: Timestamp) -> Vec<Spent> {
        spent.iter().copied().filter(|(at, _)| now.since(*at) < self.window).collect()
    }

    /// Why one more change of this cost would be too much.
    fn objection(&self, spent: &[Spent], cost: u64, now: Timestamp) -> Option<String> {
        let (spent, name) = (self.within_window(spent, now), &self.name);
        let total = spent.iter().fold(cost, |sum, (_, cost)| sum.saturating_add(*cost));
        let window = SignedDuration::try_from(self.window).unwrap_or(SignedDuration::MAX);
        match (self.max_changes, self.max_cost, spent.last()) {
            (.., Some((last, _))) if self.reason == Reason::Cooldown => Some(format!(
                "The guard {name:?} allows no further change until {}",
                *last + self.window
            )),
            (Some(max), ..) if spent.len() >= max as usize => Some(format!(
                "The guard {name:?} allows {max} changes in {window:#}, and {} have been made",
                spent.len()
            )),
            (_, Some(max), _) if total > max => Some(format!(
                "The guard {name:?} allows a cost of {max} in {window:#}, and this change would make it {total}"
            )),
            _ => None,
        }
    }
}

/// The guards that apply to one plan, as they stood at one moment.
#[derive(Default)]
pub(crate) struct Guards<'a> {
    cost: u64,
    /// With the version of its record. Unset for a plan that changes nothing.
    freeze: Option<(u64, Option<Freeze>)>,
    counts: Vec<Count<'a>>,
}

struct Count<'a> {
    guard: &'a Guard,
    /// The keys and versions of its records.
    records: Vec<(String, u64)>,
    spent: Vec<Spent>,
}

impl<'a> Count<'a> {
    async fn read(gate: &Gate, guard: &'a Guard, keys: Vec<String>) -> Result<Self, StoreError> {
        let mut count = Self { guard, records: Vec::new(), spent: Vec::new() };
        for key in keys {
            let record = gate.storage.store.record(&key).await?;
            let (version, mut spent): (_, Vec<Spent>) =
                record.map(|it| it.read()).transpose()?.unwrap_or_default();
            spent.retain(|change| count.spent.binary_search(change).is_err());
            count.spent.extend(spent);
            count.spent.sort_unstable();
            count.records.push((key, version));
        }
        Ok(count)
    }

    /// Stores these changes in place of those read, on condition that nobody has counted another.
    fn write(&self, spent: &[Spent], now: Timestamp) -> Vec<RecordWrite> {
        let due = now + self.guard.lifetime();
        let write = |(key, version): &(String, u64)| {
            RecordWrite::put(key, &spent).expecting(*version).due(due)
        };
        self.records.iter().map(write).collect()
    }
}

impl<'a> Guards<'a> {
    pub async fn read(gate: &'a Gate, case: &Case, plan: &Plan) -> Result<Self, StoreError> {
        let (Some(skill), store) = (gate.skills.get(&plan.skill), &*gate.storage.store) else {
            return Ok(Self::default());
        };
        let freeze = if skill.read_only { None } else { Some(freeze::read(store).await?) };
        let (requester, mut counts) = (gate.today(&case.requester), Vec::new());
        for guard in gate.guards.iter().filter(|it| it.skills.contains(&skill.id)) {
            let person = requester.as_ref().unwrap_or(&case.requester).person();
            counts.push(Count::read(gate, guard, guard.keys(person, skill, case, plan)).await?);
        }
        Ok(Self { cost: skill.cost, freeze, counts })
    }

    /// The change has been counted already, so only a freeze can stop its retry.
    pub async fn for_retry(gate: &'a Gate, case: &Case, plan: &Plan) -> Result<Self, StoreError> {
        Ok(Self { counts: Vec::new(), ..Self::read(gate, case, plan).await? })
    }

    /// What the guards demand, unless one of them rejects.
    pub fn holds(&self, now: Timestamp) -> Result<Vec<Hold>, Ending> {
        let freeze = self.freeze.iter().flat_map(|(_, it)| it).filter(|it| it.is_in_force(now));
        let frozen = freeze.map(|it| (Reason::Frozen, it.to_string(), it.approval.clone()));
        let counted = self.counts.iter().filter_map(|Count { guard, spent, .. }| {
            Some((
                guard.reason,
                guard.objection(spent, self.cost, now)?,
                guard.approval.as_ref().map(Seats::to_string),
            ))
        });
        let hold = |(reason, why, seats): (_, String, Option<String>)| match seats {
            // A demand that cannot be read rejects.
            Some(seats) if seats.parse::<Seats>().is_ok() => Ok(Hold { why, seats }),
            _ => Err(Ending::new(reason, why)),
        };
        frozen.chain(counted).map(hold).collect()
    }

    /// Counts the change, on condition that nothing here has changed since it was read.
    pub fn reserve(&self, now: Timestamp) -> impl Iterator<Item = RecordWrite> {
        let unfrozen = self.freeze.iter().map(|(version, _)| {
            RecordWrite::new(freeze::RECORD, RecordChange::Keep).expecting(*version)
        });
        unfrozen.chain(self.counts.iter().flat_map(move |count| {
            let mut spent = count.guard.within_window(&count.spent, now);
            spent.push((now, self.cost));
            count.write(&spent, now)
        }))
    }

    /// Takes the change that was reserved at this time out of the counts as they are by now.
    pub async fn release(
        &self,
        gate: &Gate,
        reserved: Timestamp,
    ) -> Result<Vec<RecordWrite>, StoreError> {
        let mut writes = Vec::new();
        for Count { guard, records, .. } in &self.counts {
            let keys = records.iter().map(|(key, _)| key.clone()).collect();
            let mut count = Count::read(gate, guard, keys).await?;
            if let Ok(ours) = count.spent.binary_search(&(reserved, self.cost)) {
                count.spent.remove(ours);
                writes.extend(count.write(&count.spent, Timestamp::now()));
            }
        }
        Ok(writes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_until_its_window_has_passed_and_no_longer() {
        let guard = |max_changes, max_cost| Guard {
            name: "g".into(),
            skills: Vec::new(),
            per: Per::Fleet,
            window: Duration::from_secs(10),
            max_changes,
            max_cost,
            reason: Reason::BudgetExceeded,
            approval: None,
        };
        let spent = [(Timestamp::from_millis(0), 4), (Timestamp::from_millis(5000), 4)];
        let objects = |guard: Guard, cost, millis| {
            guard.objection(&spent, cost, Timestamp::from_millis(millis)).is_some()
        };
        assert_eq!([9999, 10_000].map(|now| objects(guard(Some(2), None), 1, now)), [true, false]);
        assert_eq!(
            [2, 3, u64::MAX].map(|cost| objects(guard(None, Some(10)), cost, 9999)),
            [false, true, true]
        );
    }
}
