//! Group commit. One task sends whatever is queued as one statement, with no timer.

use countersign_engine::store::StoreError;
use countersign_protocol::json;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::locks::Locks;
use super::migrate::FORMAT;
use super::pool::Pool;
use crate::encoded::{EncodedWrite, RecordsAndAudit};

// These bound how long a batch holds its locks, which other replicas may wait for.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// One item of a batch. The schema's functions read these variants and fields by name.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Operation<'a> {
    Task {
        #[serde(flatten)]
        write: &'a EncodedWrite,
        message: Option<String>,
        content: Option<String>,
        needs_lease: bool,
        term: Option<u64>,
    },
    #[serde(rename = "apart")]
    Records(&'a RecordsAndAudit),
    Checkpoint {
        number: u64,
        statement: &'a str,
        rows: &'a [u64],
    },
    Delivery {
        task: &'a str,
        id: &'a str,
        sealed: &'a str,
        cursor: u64,
        due: i64,
        failing_since: Option<i64>,
    },
    Disown {
        task: &'a str,
        epoch: u64,
    },
    Remove {
        before: i64,
        limit: usize,
    },
}

impl Operation<'_> {
    fn locks(&self) -> Locks {
        match self {
            Self::Task { write, .. } => Locks::commit(write),
            Self::Records(records) => Locks::records(records),
            Self::Checkpoint { .. } => Locks::checkpoints(),
            Self::Delivery { task, .. } | Self::Disown { task, .. } => Locks::task(task),
            Self::Remove { .. } => Locks::whole_store(),
        }
    }
}

struct QueuedWrite {
    locks: Locks,
    /// An [`Operation`] as JSON.
    json: String,
    /// Gets the number that `countersign_write` returns for it.
    done: oneshot::Sender<Result<i64, StoreError>>,
}

pub(super) struct Writer(mpsc::UnboundedSender<QueuedWrite>);

impl Writer {
    pub fn start(pool: Pool, replica_id: i64) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        tokio::spawn(run(pool, replica_id, queued));
        Self(queue)
    }

    /// Queues an operation, and returns once it is on disk. The count is of the tasks removed.
    pub async fn write(&self, operation: Operation<'_>) -> Result<usize, StoreError> {
        let (done, result) = oneshot::channel();
        let (json, locks) = (json::to_string(&operation), operation.locks());
        let _ = self.0.send(QueuedWrite { locks, json, done });
        let stopped = |_| StoreError::Unavailable("the store's writer has stopped".into());
        // The schema's functions return a count, or a negative number for each kind of refusal.
        match (result.await.map_err(stopped)??, operation) {
            (-1, _) => Err(StoreError::HeadChanged),
            (-2, _) => Err(StoreError::RecordChanged),
            (-3, _) => Err(StoreError::DuplicateMessage),
            (-4, Operation::Task { write, .. }) => {
                Err(StoreError::TooManyOpen(write.max_open.unwrap_or(0) as usize))
            }
            (..0, _) => Err(StoreError::LeaseLapsed),
            (count, _) => Ok(count as usize),
        }
    }
}

async fn run(pool: Pool, replica_id: i64, mut queued: mpsc::UnboundedReceiver<QueuedWrite>) {
    while let Some(first) = queued.recv().await {
        let (mut bytes, mut locks) = (first.json.len(), first.locks.clone());
        let mut batch = vec![first];
        while batch.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && locks.has_room()
            && let Ok(write) = queued.try_recv()
        {
            bytes += write.json.len();
            locks.add(write.locks.clone());
            batch.push(write);
        }
        match send(&pool, replica_id, &locks, &batch).await {
            Ok(results) => {
                for (write, result) in batch.into_iter().zip(results) {
                    let _ = write.done.send(Ok(result));
                }
            }
            // A single write is the cause, so each is tried again in a statement of its own.
            Err(StoreError::Unstorable(_)) => {
                for write in batch {
                    let alone = std::slice::from_ref(&write);
                    let results = send(&pool, replica_id, &write.locks, alone).await;
                    let _ = write.done.send(results.map(|results| results[0]));
                }
            }
            // Writes that were queued meanwhile fail too. Otherwise, during an outage, each batch
            // would wait for its own timeout after those of the batches before it.
            Err(error) => {
                batch.extend(std::iter::from_fn(|| queued.try_recv().ok()));
                for write in batch {
                    let _ = write.done.send(Err(error.clone()));
                }
            }
        }
    }
}

/// Commits a batch as one statement, and returns a number for each of its writes.
async fn send(
    pool: &Pool,
    replica_id: i64,
    locks: &Locks,
    batch: &[QueuedWrite],
) -> Result<Vec<i64>, StoreError> {
    let operations: Vec<_> = batch.iter().map(|write| &*write.json).collect();
    let (locks, writes) = (json::to_string(locks), operations.join(","));
    let operations = format!(r#"{{"locks":{locks},"writes":[{writes}]}}"#);
    let sql = "SELECT countersign_write($1, $2, $3)";
    let rows = pool.query(sql, &[&FORMAT, &replica_id, &operations]).await?;
    Ok(rows[0].get(0))
}
