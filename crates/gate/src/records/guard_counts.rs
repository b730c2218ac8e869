//! The changes that each guard has counted.
//!
//! A change is counted in the commit of its intent, on condition that nobody has counted another or
//! changed a freeze since the ruling read them. So racing requests cannot overspend a guard.

use std::time::Duration;

use countersign_engine::gate_api::store::{RecordWrite, Store, StoreError};
use countersign_protocol::Timestamp;
use countersign_trust::digest;

use super::grants::{self, StoredGrant};
use super::{freeze, target};
use crate::model::Plan;
use crate::rules::freeze::Freeze;
use crate::rules::guards::{Guard, Per, Spent, Usage};
use crate::rules::{Case, Rulebook};

pub const PREFIX: &str = "gate/guard/1/";
/// A count is kept at least this long, so that an operator can make its guard's window longer.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The freezes, the counts and the grants that apply to one plan, with the versions that they were
/// read at.
#[derive(Default)]
pub struct GuardCounts<'a> {
    cost: u64,
    /// Unset for a plan that changes nothing, which no freeze stops.
    freezes: Option<(u64, Vec<Freeze>)>,
    counts: Vec<Count<'a>>,
    grants: Vec<StoredGrant>,
}

struct Count<'a> {
    guard: &'a Guard,
    /// The key and version of each of its records. A target with two names has two.
    records: Vec<(String, u64)>,
    /// Oldest first.
    spent: Vec<Spent>,
}

impl<'a> GuardCounts<'a> {
    pub async fn read(
        store: &dyn Store,
        rules: &Rulebook,
        guards: &'a [Guard],
        case: &Case,
        plan: &Plan,
    ) -> Result<Self, StoreError> {
        let Some(skill) = rules.skills.get(&plan.skill) else { return Ok(Self::default()) };
        let mut freezes = if skill.read_only { None } else { Some(freeze::read(store).await?) };
        let known = case.target_names.iter().flat_map(|names| [&names.id, &names.name]);
        let target_names: Vec<_> = known.chain(&plan.target).map(String::as_str).collect();
        if let Some((_, freezes)) = &mut freezes {
            freezes.retain(|freeze| freeze.scope.covers(skill, &target_names));
        }
        let grants =
            if rules.allows_grants() { grants::for_case(store, case).await? } else { Vec::new() };
        let requester = rules.roster.rights_today(&case.requester);
        let person = requester.as_ref().unwrap_or(&case.requester).person();
        let mut counts = Vec::new();
        for guard in guards.iter().filter(|guard| guard.counts(skill)) {
            let subjects = match guard.per {
                Per::Person => vec![digest::of(&(&plan.tenant, person.to_lowercase()))],
                Per::Target => target::key_names(skill, plan, case.target_names.as_ref()),
                Per::Fleet => vec!["fleet".into()],
            };
            let keys = subjects.iter().map(|subject| format!("{PREFIX}{}/{subject}", guard.name));
            counts.push(Count::read(store, guard, keys.collect()).await?);
        }
        Ok(Self { cost: skill.cost, freezes, counts, grants })
    }

    /// For a retry. Its change has been counted already, so no guard can stop it.
    pub fn without_counts(self) -> Self {
        Self { counts: Vec::new(), ..self }
    }

    /// What the rules need of these.
    pub fn usage(&self) -> Usage<'_> {
        Usage {
            cost: self.cost,
            freezes: self.freezes.as_ref().map_or(&[], |(_, freezes)| freezes),
            grants: self.grants.iter().map(|stored| &stored.grant).collect(),
            counts: self.counts.iter().map(|count| (count.guard, &count.spent[..])).collect(),
        }
    }

    /// Counts one change at `now`, and a use of the case's grant unless this is a retry. That is on
    /// condition that nothing here has changed since it was read. `case` is as it was ruled on.
    pub fn add(&self, case: &Case, now: Timestamp) -> impl Iterator<Item = RecordWrite> {
        let same_freezes = self.freezes.iter().map(|(version, _)| freeze::unchanged(*version));
        let serving = self.grants.iter().find(|stored| Some(&stored.grant) == case.grant.as_ref());
        let used =
            serving.map(|grant| if case.calls == 0 { grant.add_use() } else { grant.keep() });
        same_freezes.chain(used).chain(self.counts.iter().flat_map(move |count| {
            let mut spent = count.guard.within_window(&count.spent, now);
            spent.push((now, self.cost));
            count.replace(&spent, now)
        }))
    }

    /// Takes back the change that [`add`](Self::add) counted at `added_at`. It reads the counts
    /// anew, since others may have added to them.
    pub async fn take_back(
        &self,
        store: &dyn Store,
        case: &Case,
        added_at: Timestamp,
    ) -> Result<Vec<RecordWrite>, StoreError> {
        let mut writes = Vec::new();
        if let Some(grant) = case.grant.as_ref().filter(|_| case.calls == 0) {
            writes.extend(grants::reread(store, grant).await?.map(|now| now.take_back_use()));
        }
        for Count { guard, records, .. } in &self.counts {
            let keys = records.iter().map(|(key, _)| key.clone()).collect();
            let mut count = Count::read(store, guard, keys).await?;
            if let Ok(ours) = count.spent.binary_search(&(added_at, self.cost)) {
                count.spent.remove(ours);
                writes.extend(count.replace(&count.spent, Timestamp::now()));
            }
        }
        Ok(writes)
    }
}

impl<'a> Count<'a> {
    /// A change that is in several of the records counts once.
    async fn read(
        store: &dyn Store,
        guard: &'a Guard,
        keys: Vec<String>,
    ) -> Result<Self, StoreError> {
        let mut count = Self { guard, records: Vec::new(), spent: Vec::new() };
        for key in keys {
            let (version, mut spent): (_, Vec<Spent>) = super::read_or_default(store, &key).await?;
            spent.retain(|change| count.spent.binary_search(change).is_err());
            count.spent.extend(spent);
            count.spent.sort_unstable();
            count.records.push((key, version));
        }
        Ok(count)
    }

    /// Stores these changes in place of those read, on condition that the records are unchanged.
    fn replace(&self, spent: &[Spent], now: Timestamp) -> Vec<RecordWrite> {
        let due = now + lifetime(self.guard);
        let write = |(key, version): &(String, u64)| {
            RecordWrite::put(key, &spent).expecting(*version).due(due)
        };
        self.records.iter().map(write).collect()
    }
}

/// How long after it is written a guard's record can still matter.
pub fn lifetime(guard: &Guard) -> Duration {
    guard.window.max(SHORTEST_LIFETIME)
}

/// The name of the guard that a record is for.
pub fn guard_name(key: &str) -> Option<&str> {
    Some(key.strip_prefix(PREFIX)?.rsplit_once('/')?.0)
}
