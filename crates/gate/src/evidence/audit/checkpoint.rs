//! Signed checkpoints over the trail.

use countersign_engine::gate_api::store::{
    AuditQuery, AuditRow, Checkpoint, Coverage, Store, StoreError,
};
use countersign_protocol::Timestamp;
use countersign_trust::{KeyRing, digest, statement};
use serde::{Deserialize, Serialize};

pub(super) const KIND: &str = "countersign-checkpoint+jwt";
pub(super) const MAX_ROWS: usize = 2000;

/// What a checkpoint says. This is a stored format.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct CheckpointBody {
    pub number: u64,
    /// The digest of the checkpoint before.
    pub previous: Option<String>,
    pub count: usize,
    /// Covers each row's number and text, in order.
    pub digest: String,
}

/// Names a checkpoint. This is a stored format.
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
            number: previous.map_or(1, |it| it.number + 1),
            previous: previous.map(|it| digest::of(&it.statement)),
            count: rows.len(),
            digest: digest::of(&rows.iter().map(|it| (it.number, &it.text)).collect::<Vec<_>>()),
        }
    }
}

/// Puts every record under a checkpoint, and returns the latest. A checkpoint whose key has been
/// revoked gets a successor, whose signature then vouches for it.
pub async fn checkpoint(
    store: &dyn Store,
    ring: &KeyRing,
) -> Result<Option<Checkpoint>, StoreError> {
    loop {
        // The checkpoint is read first, so that of two sealers only one can take these rows.
        let last = store.checkpoint(None).await?;
        let rows = store
            .audit(AuditQuery {
                coverage: Some(Coverage::None),
                limit: MAX_ROWS,
                ..AuditQuery::default()
            })
            .await?;
        let is_revoked = |it: &Checkpoint| {
            statement::key_id(&it.statement).is_some_and(|id| ring.is_revoked(&id))
        };
        if rows.is_empty() && !last.as_ref().is_some_and(is_revoked) {
            return Ok(last);
        }
        let claims = CheckpointBody::new(last.as_ref(), &rows);
        let statement = statement::sign(ring, KIND, &claims, Timestamp::now())
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        let checkpoint = Checkpoint { number: claims.number, statement };
        match store
            .put_checkpoint(checkpoint.clone(), rows.iter().map(|it| it.number).collect())
            .await
        {
            Ok(()) if rows.len() < MAX_ROWS => return Ok(Some(checkpoint)),
            Ok(()) | Err(StoreError::RecordChanged) => {}
            Err(error) => return Err(error),
        }
    }
}
