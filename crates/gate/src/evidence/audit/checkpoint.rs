//! Signed checkpoints over the trail.

use countersign_engine::gate_api::store::{
    AuditQuery, AuditRow, Checkpoint, Coverage, Store, StoreError,
};
use countersign_protocol::Timestamp;
use countersign_trust::{KeyRing, digest, statement};
use serde::{Deserialize, Serialize};

pub(super) const STATEMENT_TYPE: &str = "countersign-checkpoint+jwt";
/// The most records that one checkpoint covers.
pub(super) const MAX_ROWS: usize = 2000;

/// What a checkpoint says. This is a stored format.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct CheckpointBody {
    pub number: u64,
    /// The digest of the checkpoint before.
    pub previous: Option<String>,
    pub count: usize,
    /// The digest of each row's number and text, in order.
    pub digest: String,
}

/// A checkpoint's number, and the digest of its signed statement. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointId {
    pub number: u64,
    pub digest: String,
}

impl CheckpointId {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        Self { number: checkpoint.number, digest: digest::of(&checkpoint.statement) }
    }
}

impl CheckpointBody {
    pub fn new(previous: Option<&Checkpoint>, rows: &[AuditRow]) -> Self {
        Self {
            number: previous.map_or(1, |previous| previous.number + 1),
            previous: previous.map(|previous| digest::of(&previous.statement)),
            count: rows.len(),
            digest: digest::of(&rows.iter().map(|row| (row.number, &row.text)).collect::<Vec<_>>()),
        }
    }
}

pub(super) fn has_revoked_key(checkpoint: &Checkpoint, ring: &KeyRing) -> bool {
    statement::key_id(&checkpoint.statement).is_some_and(|id| ring.is_revoked(&id))
}

/// Signs checkpoints until every record is covered, and returns the latest.
///
/// If the latest was signed with a key that is now revoked, it signs one more even with no new
/// records. The new signature vouches for the old checkpoint.
pub async fn checkpoint(
    store: &dyn Store,
    ring: &KeyRing,
) -> Result<Option<Checkpoint>, StoreError> {
    loop {
        // Read the checkpoint before the rows. If two processes race, both then try to write the
        // same number, and only one can cover these rows.
        let last = store.checkpoint(None).await?;
        let uncovered =
            AuditQuery { coverage: Some(Coverage::None), limit: MAX_ROWS, ..AuditQuery::default() };
        let rows = store.audit(uncovered).await?;
        if rows.is_empty() && !last.as_ref().is_some_and(|last| has_revoked_key(last, ring)) {
            return Ok(last);
        }
        let body = CheckpointBody::new(last.as_ref(), &rows);
        let statement = statement::sign(ring, STATEMENT_TYPE, &body, Timestamp::now())
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        let checkpoint = Checkpoint { number: body.number, statement };
        let numbers = rows.iter().map(|row| row.number).collect();
        match store.put_checkpoint(checkpoint.clone(), numbers).await {
            Ok(()) if rows.len() < MAX_ROWS => return Ok(Some(checkpoint)),
            Ok(()) | Err(StoreError::RecordChanged) => {}
            Err(error) => return Err(error),
        }
    }
}
