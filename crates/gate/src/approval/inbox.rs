//! An index of waiting requests by the groups that are asked, so that an approver's list reads only
//! what it shows. Each commit of a task keeps its entries true, and marks the rules that it went by.
//! A list that finds the mark of other rules, as after a reload or beside an older replica, refiles all.

use std::collections::BTreeSet;

use countersign_engine::store::{RecordWrite, Store, StoreError, Write};
use countersign_protocol::{Error, TaskState};
use countersign_trust::{Identity, digest};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::seats::ANYONE;
use super::{Demand, Desk, Quorum};
use crate::Gate;
use crate::case::Case;
use crate::note::Note;

const MARKS: &str = "gate/inbox-rules/1/";
const MAX_MARKS: usize = 100;
const REFILED_AT_ONCE: usize = 8;

/// Where the entries of one group begin. With no group, it is those of the whole tenant.
fn shelf(tenant: &str, group: Option<&str>) -> String {
    let name = digest::of(&(tenant, group));
    format!("gate/inbox/1/{}/", &name[name.len() - 32..])
}

fn mark(rules: &str) -> RecordWrite {
    RecordWrite::put(format!("{MARKS}{rules}"), &())
}

/// Makes the task's entries those that its state calls for.
pub(crate) fn file(gate: &Gate, write: &mut Write, case: Option<&Case>, note: &mut Note) {
    let mut wanted = BTreeSet::new();
    if let Some(case) = case.filter(|_| write.head.state() == TaskState::AuthRequired) {
        let (quorum, plan) = (Quorum::of_waiting(gate, case), &case.outline);
        // Keys run from the newest plan to the oldest.
        let age = i64::MAX - plan.created_at.as_millis();
        let groups = quorum.needed().groups().map(Some).chain([None]);
        wanted.extend(
            groups.map(|group| format!("{}{age}/{}", shelf(&plan.tenant, group), plan.task_id)),
        );
        if wanted != note.inbox {
            write.records.push(mark(&case.demand.rules));
        }
    }
    write.records.extend(note.inbox.difference(&wanted).map(RecordWrite::delete));
    write.records.extend(wanted.difference(&note.inbox).map(|key| RecordWrite::put(key, &())));
    note.inbox = wanted;
}

/// The waiting tasks that ask someone in one of an approver's groups, newest first.
pub(super) struct Asked {
    shelves: Vec<String>,
    /// The end of the last key given out.
    after: String,
}

impl Asked {
    pub fn of(approver: &Identity, sees_all: bool) -> Self {
        let groups = approver.groups().iter().map(String::as_str).chain([ANYONE]).map(Some);
        let groups = if sees_all { vec![None] } else { groups.collect() };
        let shelves = groups.into_iter().map(|group| shelf(approver.tenant(), group)).collect();
        Self { shelves, after: String::new() }
    }

    /// The ids of the next tasks.
    pub async fn next(
        &mut self,
        store: &dyn Store,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let mut ends = BTreeSet::new();
        for shelf in &self.shelves {
            let (after, before) = (format!("{shelf}{}", self.after), format!("{shelf}~"));
            let keys = store.record_keys(&after, &before, limit).await?;
            ends.extend(keys.iter().map(|key| key[shelf.len()..].to_owned()));
        }
        let task_ids = ends.into_iter().take(limit).filter_map(|end| {
            self.after = end;
            Some(self.after.split_once('/')?.1.to_owned())
        });
        Ok(task_ids.collect())
    }
}

impl Desk {
    /// Waits until the index follows the rules in force. While it cannot be written, it stays as it is.
    pub(crate) async fn file_by_todays_rules(&self) {
        if let Err(error) = self.refile_if_needed().await {
            tracing::warn!(%error, "the inbox may lack some requests");
        }
    }

    /// A start always refiles, since skills, supervisors and providers have no part in the mark.
    async fn refile_if_needed(&self) -> Result<(), Error> {
        let (mut has_refiled, store) = (self.gate.has_refiled.lock().await, self.engine.store());
        let ours = mark(&self.gate.rules().version);
        let marks = store.record_keys(MARKS, &format!("{MARKS}~"), MAX_MARKS).await?;
        if *has_refiled && marks == [&*ours.key] {
            return Ok(());
        }
        // A mark that is written again from now on stays, and has the next list refile again.
        let mut writes = vec![ours.clone()];
        for key in marks.into_iter().filter(|key| *key != ours.key) {
            let version = store.record(&key).await?.map_or(0, |record| record.version);
            writes.push(RecordWrite::delete(key).expecting(version));
        }
        let open = stream::iter(store.open_tasks(i64::MAX as usize).await?).map(Ok);
        open.try_for_each_concurrent(REFILED_AT_ONCE, |task_id| self.refile(task_id)).await?;
        *has_refiled = true;
        match store.write_records(&writes, &[]).await {
            Err(StoreError::RecordChanged) => Ok(()),
            written => Ok(written?),
        }
    }

    async fn refile(&self, task_id: String) -> Result<(), Error> {
        let Some(demand) = self.todays_demand(&task_id).await? else { return Ok(()) };
        let refiled = self.engine.update(&task_id, |draft, _| {
            if draft.head.state() != TaskState::AuthRequired {
                return Ok(());
            }
            let Some(mut case) = Case::from_saved(&draft.head.saved)? else { return Ok(()) };
            let mut note = Note::of(&draft.head)?;
            demand.apply(&mut case);
            file(&self.gate, draft, Some(&case), &mut note);
            (draft.head.saved, draft.head.note) =
                (case.to_saved(), countersign_protocol::json::to_value(&note));
            Ok::<_, Error>(())
        });
        refiled.await.map(drop)
    }

    /// What today's rules ask for the plan of a task, if it is waiting.
    pub(super) async fn todays_demand(
        &self,
        task_id: &str,
    ) -> Result<Option<DemandFor>, StoreError> {
        let head = self.engine.store().head(task_id).await?;
        let waiting = head.filter(|head| head.state() == TaskState::AuthRequired);
        let Some(mut case) =
            waiting.map(|head| Case::from_saved(&head.saved)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        match Demand::refresh(&self.gate, &mut case).await {
            Err(StoreError::RecordChanged) => Ok(None),
            refreshed => {
                refreshed.map(|()| Some(DemandFor { digest: case.digest, demand: case.demand }))
            }
        }
    }
}

/// A demand, with the plan that it is for.
pub(super) struct DemandFor {
    digest: String,
    demand: Demand,
}

impl DemandFor {
    /// A plan that was made since has been judged since.
    pub fn apply(&self, case: &mut Case) {
        if case.digest == self.digest {
            case.demand = self.demand.clone();
        }
    }
}
