//! Finding out whether the trail has been tampered with.

use std::collections::{BTreeSet, HashMap, HashSet};

use countersign_engine::gate_api::store::{
    AuditQuery, AuditRow, Checkpoint, Coverage, OpenStore, StoreError,
};
use countersign_trust::{KeyRing, KeySet, MasterKey, digest, statement};
use serde::{Deserialize, Serialize};

use super::AuditRecord;
use super::checkpoint::{CheckpointBody, CheckpointId, KIND, MAX_ROWS};

/// One break can cause many more, and the first ones say where it is.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub records: u64,
    pub checkpoints: u64,
    /// How many of the records are too new for any checkpoint.
    pub unsealed: u64,
    pub problems: Vec<String>,
}

struct Walk<'a> {
    key: &'a MasterKey,
    /// For each task, the index that its next record must have, and the digest of its last.
    chains: HashMap<String, (u64, Option<String>)>,
    /// The ids of the records with no task.
    ids: HashSet<Option<String>>,
    /// The checkpoints that records say came before them.
    marks: BTreeSet<CheckpointId>,
    report: Verification,
}

fn claims(statement: &str, keys: &KeySet) -> Result<CheckpointBody, String> {
    let payload = statement::verify(statement, KIND, keys).map_err(|error| error.to_string())?;
    CheckpointBody::deserialize(payload).map_err(|error| error.to_string())
}

/// Checks every record and checkpoint. Only an `exported` checkpoint can show that the end of the
/// trail is missing.
pub async fn verify(
    storage: &OpenStore,
    ring: &KeyRing,
    exported: Option<&str>,
) -> Result<Verification, StoreError> {
    let (store, keys) = (&storage.store, ring.all_public_keys());
    let mut walk = Walk {
        key: &storage.key,
        chains: HashMap::new(),
        ids: HashSet::new(),
        marks: BTreeSet::new(),
        report: Verification::default(),
    };
    let rows = |coverage, after| {
        store.audit(AuditQuery {
            coverage: Some(coverage),
            after,
            limit: MAX_ROWS + 1,
            ..AuditQuery::default()
        })
    };
    let (last, mut previous) =
        (store.checkpoint(None).await?.map_or(0, |it| it.number), None::<Checkpoint>);
    for number in 1..=last {
        let covered = rows(Coverage::By(number), None).await?;
        covered.iter().for_each(|row| walk.record(row));
        let Some(checkpoint) = store.checkpoint(Some(number)).await? else {
            walk.problem(format!("checkpoint {number} has been removed"));
            return Ok(walk.report);
        };
        let expected = CheckpointBody::new(previous.as_ref(), &covered);
        match claims(&checkpoint.statement, &keys) {
            Ok(signed) if signed == expected => {}
            Ok(signed) if signed.previous != expected.previous => {
                walk.problem(format!("checkpoint {number} does not follow the one before it"))
            }
            Ok(signed) if signed.count != expected.count => walk.problem(format!(
                "checkpoint {number} covers {} records, and {} are there",
                signed.count, expected.count
            )),
            Ok(_) => walk.problem(format!(
                "the records under checkpoint {number} have been edited or reordered"
            )),
            Err(why) => walk.problem(format!("checkpoint {number} is not genuine: {why}")),
        }
        (walk.report.checkpoints, previous) = (number, Some(checkpoint));
    }
    if previous
        .and_then(|it| statement::key_id(&it.statement))
        .is_some_and(|id| ring.is_revoked(&id))
    {
        walk.problem("the last checkpoint is signed by a revoked key; `countersign audit checkpoint` signs a new one".into());
    }
    let mut after = None;
    while let page = rows(Coverage::Beyond(last), after).await?
        && let Some(end) = page.last()
    {
        for row in &page {
            walk.record(row);
            walk.report.unsealed += 1;
            // A running gate may have made that checkpoint since we began.
            if let Some(number) = row.checkpoint
                && store.checkpoint(Some(number)).await?.is_none()
            {
                walk.problem(format!(
                    "record {} is under checkpoint {number}, which has been removed",
                    row.number
                ));
            }
        }
        after = Some(end.number);
    }
    for mark in std::mem::take(&mut walk.marks) {
        if store.checkpoint(Some(mark.number)).await?.as_ref().map(CheckpointId::of).as_ref()
            != Some(&mark)
        {
            walk.problem(format!(
                "checkpoint {}, which later records name, has been removed or replaced",
                mark.number
            ));
        }
    }
    match exported.map(|it| (it, claims(it, &keys))) {
        Some((_, Err(why))) => walk.problem(format!("the exported checkpoint is not this gate's: {why}")),
        Some((_, Ok(CheckpointBody { number, .. }))) if number > last => walk.problem(format!("the trail has been cut off: it ends at checkpoint {last}, and checkpoint {number} was exported")),
        Some((text, Ok(CheckpointBody { number, .. }))) if store.checkpoint(Some(number)).await?.is_none_or(|it| it.statement != text) => {
            walk.problem(format!("the trail has been cut off or rewritten: its checkpoint {number} is not the exported one"));
        }
        _ => {}
    }
    Ok(walk.report)
}

impl Walk<'_> {
    fn problem(&mut self, text: String) {
        if self.report.problems.len() < MAX_PROBLEMS {
            self.report.problems.push(text);
        }
    }

    fn record(&mut self, row: &AuditRow) {
        self.report.records += 1;
        let Some(record) =
            AuditRecord::read(row).ok().filter(|it| it.clone().authenticated(self.key) == *it)
        else {
            return self.problem(format!("record {} has been edited", row.number));
        };
        self.marks.extend(record.after.clone());
        let Some(task) = &record.task_id else {
            if !self.ids.insert(record.id) {
                self.problem(format!("record {} is a copy of an earlier one", row.number));
            }
            return;
        };
        let expected = self
            .chains
            .insert(task.clone(), (record.index + 1, Some(digest::of(&record))))
            .unwrap_or_default();
        if expected != (record.index, record.previous) {
            self.problem(format!("record {} is out of place in task {task}: one before it has been edited, removed or moved", row.number));
        }
    }
}
