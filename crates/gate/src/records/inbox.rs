//! An index of waiting requests by the groups that are asked, so that an approver's list reads only
//! what it shows.
//!
//! Each commit of a task updates that task's entries, and leaves a marker that names the rulebook
//! it went by. A marker of another rulebook, as after a reload or from a replica that has not
//! reloaded yet, means that entries may be out of date. `approvals/reindex.rs` then rebuilds them.

use std::collections::BTreeSet;

use countersign_engine::gate_api::store::{RecordWrite, Store, StoreError, TaskWrite};
use countersign_protocol::TaskState;
use countersign_trust::{Identity, digest};

use crate::rules::{ANYONE, Case, Quorum, Roster};

const MARKERS: &str = "gate/inbox-rules/1/";
const MAX_MARKERS: usize = 100;

/// The prefix of one group's entries. With no group, it is that of the list of the whole tenant.
fn prefix(tenant: &str, group: Option<&str>) -> String {
    let name = digest::of(&(tenant, group));
    format!("gate/inbox/1/{}/", &name[name.len() - 32..])
}

/// Says that some entries were written under the rulebook with this version.
pub fn marker(rules_version: &str) -> RecordWrite {
    RecordWrite::put(format!("{MARKERS}{rules_version}"), &())
}

pub async fn marker_keys(store: &dyn Store) -> Result<Vec<String>, StoreError> {
    store.record_keys(MARKERS, &format!("{MARKERS}~"), MAX_MARKERS).await
}

/// Adds to a task's commit whatever brings its entries up to date. `keys` are those that the task
/// has, and are updated too.
pub fn update(
    roster: &Roster,
    write: &mut TaskWrite,
    case: Option<&Case>,
    keys: &mut BTreeSet<String>,
) {
    let mut wanted = BTreeSet::new();
    if let Some(case) = case.filter(|_| write.head.state() == TaskState::AuthRequired) {
        let (quorum, plan) = (Quorum::of_waiting(roster, case), &case.outline);
        // This sorts the newest plan first.
        let age = i64::MAX - plan.created_at.as_millis();
        let groups = quorum.needed().groups().map(Some).chain([None]);
        wanted.extend(
            groups.map(|group| format!("{}{age}/{}", prefix(&plan.tenant, group), plan.task_id)),
        );
        if wanted != *keys {
            write.records.push(marker(&case.cached_seats.rulebook_version));
        }
    }
    write.records.extend(keys.difference(&wanted).map(RecordWrite::delete));
    write.records.extend(wanted.difference(keys).map(|key| RecordWrite::put(key, &())));
    *keys = wanted;
}

/// Pages through the waiting tasks that ask one of an approver's groups, newest first.
pub struct InboxCursor {
    prefixes: Vec<String>,
    /// The last key given out, without its prefix.
    after: String,
}

impl InboxCursor {
    /// With `whole_tenant`, it gives every waiting task of the approver's tenant.
    pub fn new(approver: &Identity, whole_tenant: bool) -> Self {
        let groups = approver.groups().iter().map(String::as_str).chain([ANYONE]).map(Some);
        let groups = if whole_tenant { vec![None] } else { groups.collect() };
        let prefixes = groups.into_iter().map(|group| prefix(approver.tenant(), group)).collect();
        Self { prefixes, after: String::new() }
    }

    /// The ids of the next tasks.
    pub async fn next(
        &mut self,
        store: &dyn Store,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let mut suffixes = BTreeSet::new();
        for prefix in &self.prefixes {
            let (after, before) = (format!("{prefix}{}", self.after), format!("{prefix}~"));
            let keys = store.record_keys(&after, &before, limit).await?;
            suffixes.extend(keys.iter().map(|key| key[prefix.len()..].to_owned()));
        }
        let task_ids = suffixes.into_iter().take(limit).filter_map(|suffix| {
            self.after = suffix;
            Some(self.after.split_once('/')?.1.to_owned())
        });
        Ok(task_ids.collect())
    }
}
