//! Group commit. One task sends whatever is queued as one statement, with no timer.

use countersign_engine::store::StoreError;
use countersign_protocol::json;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::migrate::FORMAT;
use super::pool::Pool;
use crate::encoded::{Encoded, Records};

/// Bound how long a batch keeps other replicas waiting.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// What `countersign_write` takes.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Change<'a> {
    Task {
        #[serde(flatten)]
        write: &'a Encoded,
        message: Option<String>,
        content: Option<String>,
        needs_lease: bool,
        term: Option<u64>,
    },
    Apart(&'a Records),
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

struct Job {
    change: String,
    done: oneshot::Sender<Result<i64, StoreError>>,
}

pub(super) struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    pub fn start(pool: Pool, me: i64) -> Self {
        let (queue, jobs) = mpsc::unbounded_channel();
        tokio::spawn(run(pool, me, jobs));
        Self(queue)
    }

    /// Returns a count once the change is on disk.
    pub async fn write(&self, change: Change<'_>) -> Result<usize, StoreError> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Job { change: json::to_string(&change), done });
        match (
            result
                .await
                .map_err(|_| StoreError::Unavailable("the store's writer has stopped".into()))??,
            change,
        ) {
            (-1, _) => Err(StoreError::HeadChanged),
            (-2, _) => Err(StoreError::RecordChanged),
            (-3, _) => Err(StoreError::DuplicateMessage),
            (-4, Change::Task { write, .. }) => {
                Err(StoreError::TooManyOpen(write.max_open.unwrap_or(0) as usize))
            }
            (..0, _) => Err(StoreError::LeaseLapsed),
            (count, _) => Ok(count as usize),
        }
    }
}

async fn run(pool: Pool, me: i64, mut jobs: mpsc::UnboundedReceiver<Job>) {
    while let Some(first) = jobs.recv().await {
        let (mut bytes, mut batch) = (first.change.len(), vec![first]);
        while batch.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Ok(job) = jobs.try_recv()
        {
            bytes += job.change.len();
            batch.push(job);
        }
        match send(&pool, me, &batch).await {
            Ok(results) => batch
                .into_iter()
                .zip(results)
                .for_each(|(job, result)| drop(job.done.send(Ok(result)))),
            // One write is at fault, so each gets a statement of its own.
            Err(StoreError::Unstorable(_)) => {
                for job in batch {
                    let result = send(&pool, me, std::slice::from_ref(&job)).await;
                    let _ = job.done.send(result.map(|it| it[0]));
                }
            }
            // Those who queued meanwhile share the failure, or each batch would wait it out in turn.
            Err(error) => {
                batch.extend(std::iter::from_fn(|| jobs.try_recv().ok()));
                batch.into_iter().for_each(|job| drop(job.done.send(Err(error.clone()))));
            }
        }
    }
}

async fn send(pool: &Pool, me: i64, batch: &[Job]) -> Result<Vec<i64>, StoreError> {
    let changes = format!("[{}]", batch.iter().map(|it| &*it.change).collect::<Vec<_>>().join(","));
    Ok(pool.query("SELECT countersign_write($1, $2, $3)", &[&FORMAT, &me, &changes]).await?[0]
        .get(0))
}
