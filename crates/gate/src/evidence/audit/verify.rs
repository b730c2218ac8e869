//! Finding out whether the trail has been tampered with.

use std::collections::{BTreeSet, HashMap, HashSet};

use countersign_engine::gate_api::store::{
    AuditQuery, AuditRow, Checkpoint, Coverage, OpenStore, StoreError,
};
use countersign_trust::{KeyRing, KeySet, digest, statement};
use serde::{Deserialize, Serialize};

use super::checkpoint::{CheckpointBody, CheckpointId, MAX_ROWS, STATEMENT_TYPE, has_revoked_key};
use super::recent::Progress;
use super::record::AuditRecord;

/// One break in a chain can cause many problems, and the first few say where it is.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub records: u64,
    pub checkpoints: u64,
    /// How many of the records are too new for any checkpoint.
    pub unsealed: u64,
    pub problems: Vec<String>,
}

/// What is remembered during one pass over the trail, from oldest to newest.
struct Verifier<'a> {
    storage: &'a OpenStore,
    keys: &'a KeySet,
    /// For each task, the index that its next record must have, and the digest of its last.
    chains: HashMap<String, (u64, Option<String>)>,
    /// The ids of the records with no task.
    ids: HashSet<Option<String>>,
    /// The checkpoints that records name as having come before them.
    named_checkpoints: BTreeSet<CheckpointId>,
    report: Verification,
}

/// What a checkpoint says, if its signature is good.
fn signed_body(statement: &str, keys: &KeySet) -> Result<CheckpointBody, String> {
    let payload =
        statement::verify(statement, STATEMENT_TYPE, keys).map_err(|error| error.to_string())?;
    CheckpointBody::deserialize(payload).map_err(|error| error.to_string())
}

/// Checks every record and checkpoint.
///
/// A trail whose end has been cut off still looks whole. To detect that, pass as `exported` a
/// checkpoint that was kept outside the store.
pub async fn verify(
    storage: &OpenStore,
    ring: &KeyRing,
    exported: Option<&str>,
    progress: Progress<'_>,
) -> Result<Verification, StoreError> {
    let keys = ring.all_public_keys();
    let mut verifier = Verifier {
        storage,
        keys: &keys,
        chains: HashMap::new(),
        ids: HashSet::new(),
        named_checkpoints: BTreeSet::new(),
        report: Verification::default(),
    };
    let last = storage.store.checkpoint(None).await?.map_or(0, |checkpoint| checkpoint.number);
    let mut previous = None;
    for number in 1..=last {
        previous = verifier.check_checkpoint(number, previous.as_ref()).await?;
        progress(number as f64 / last as f64);
        if previous.is_none() {
            return Ok(verifier.report);
        }
    }
    if previous.is_some_and(|checkpoint| has_revoked_key(&checkpoint, ring)) {
        let problem = "the last checkpoint is signed by a revoked key; `countersign audit \
             checkpoint` signs a new one";
        verifier.problem(problem.into());
    }
    verifier.check_records_beyond(last).await?;
    verifier.check_named_checkpoints().await?;
    if let Some(exported) = exported {
        verifier.check_exported(exported, last).await?;
    }
    Ok(verifier.report)
}

impl Verifier<'_> {
    async fn rows(
        &self,
        coverage: Coverage,
        after: Option<u64>,
    ) -> Result<Vec<AuditRow>, StoreError> {
        let query = AuditQuery {
            coverage: Some(coverage),
            after,
            limit: MAX_ROWS + 1,
            ..AuditQuery::default()
        };
        self.storage.store.audit(query).await
    }

    async fn checkpoint(&self, number: u64) -> Result<Option<Checkpoint>, StoreError> {
        self.storage.store.checkpoint(Some(number)).await
    }

    /// Checks one checkpoint and the records that it covers, and returns it. `None` if it has been
    /// removed, which leaves nothing to check the next one against.
    async fn check_checkpoint(
        &mut self,
        number: u64,
        previous: Option<&Checkpoint>,
    ) -> Result<Option<Checkpoint>, StoreError> {
        let covered = self.rows(Coverage::By(number), None).await?;
        covered.iter().for_each(|row| self.check_record(row));
        let Some(checkpoint) = self.checkpoint(number).await? else {
            self.problem(format!("checkpoint {number} has been removed"));
            return Ok(None);
        };
        let expected = CheckpointBody::new(previous, &covered);
        match signed_body(&checkpoint.statement, self.keys) {
            Ok(signed) if signed == expected => {}
            Ok(signed) if signed.previous != expected.previous => {
                self.problem(format!("checkpoint {number} does not follow the one before it"))
            }
            Ok(signed) if signed.count != expected.count => self.problem(format!(
                "checkpoint {number} covers {} records, and {} are there",
                signed.count, expected.count
            )),
            Ok(_) => self.problem(format!(
                "the records under checkpoint {number} have been edited or reordered"
            )),
            Err(why) => self.problem(format!("checkpoint {number} is not genuine: {why}")),
        }
        self.report.checkpoints = number;
        Ok(Some(checkpoint))
    }

    /// Checks the records that no checkpoint up to `last` covers.
    async fn check_records_beyond(&mut self, last: u64) -> Result<(), StoreError> {
        let mut after = None;
        while let page = self.rows(Coverage::Beyond(last), after).await?
            && let Some(end) = page.last()
        {
            for row in &page {
                self.check_record(row);
                self.report.unsealed += 1;
                // A checkpoint after `last` is no fault if it exists: a running gate may have
                // signed it since this pass began.
                if let Some(number) = row.checkpoint
                    && self.checkpoint(number).await?.is_none()
                {
                    self.problem(format!(
                        "record {} is under checkpoint {number}, which has been removed",
                        row.number
                    ));
                }
            }
            after = Some(end.number);
        }
        Ok(())
    }

    async fn check_named_checkpoints(&mut self) -> Result<(), StoreError> {
        for named in std::mem::take(&mut self.named_checkpoints) {
            let stored = self.checkpoint(named.number).await?;
            if stored.is_none_or(|stored| CheckpointId::of(&stored) != named) {
                self.problem(format!(
                    "checkpoint {}, which later records name, has been removed or replaced",
                    named.number
                ));
            }
        }
        Ok(())
    }

    /// Checks that the trail, which ends at checkpoint `last`, still has the exported checkpoint.
    async fn check_exported(&mut self, exported: &str, last: u64) -> Result<(), StoreError> {
        let number = match signed_body(exported, self.keys) {
            Ok(body) => body.number,
            Err(why) => {
                self.problem(format!("the exported checkpoint is not this gate's: {why}"));
                return Ok(());
            }
        };
        if number > last {
            self.problem(format!(
                "the trail has been cut off: it ends at checkpoint {last}, and \
                 checkpoint {number} was exported"
            ));
        } else if self.checkpoint(number).await?.is_none_or(|stored| stored.statement != exported) {
            self.problem(format!(
                "the trail has been cut off or rewritten: its checkpoint \
                 {number} is not the exported one"
            ));
        }
        Ok(())
    }

    fn problem(&mut self, text: String) {
        if self.report.problems.len() < MAX_PROBLEMS {
            self.report.problems.push(text);
        }
    }

    /// Checks a record's MAC, and its place in its task's chain.
    fn check_record(&mut self, row: &AuditRow) {
        self.report.records += 1;
        let is_authentic =
            |record: &AuditRecord| record.clone().authenticated(&self.storage.key) == *record;
        let Some(record) = AuditRecord::read(row).ok().filter(is_authentic) else {
            return self.problem(format!("record {} has been edited", row.number));
        };
        self.named_checkpoints.extend(record.after.clone());
        let Some(task) = &record.task_id else {
            if !self.ids.insert(record.id) {
                self.problem(format!("record {} is a copy of an earlier one", row.number));
            }
            return;
        };
        let next = (record.index + 1, Some(digest::of(&record)));
        let expected = self.chains.insert(task.clone(), next).unwrap_or_default();
        if expected != (record.index, record.previous) {
            self.problem(format!(
                "record {} is out of place in task {task}: one before it has been \
                 edited, removed or moved",
                row.number
            ));
        }
    }
}
