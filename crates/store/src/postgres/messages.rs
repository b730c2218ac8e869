//! Looking messages up by their keys. Every new message is looked up, so those that come while one
//! statement runs share the next.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_engine::store::{Fingerprint, StoreError};
use tokio::sync::{mpsc, oneshot};

use super::pool::Pool;

const MAX_KEYS: usize = 1024;

/// The id of the task that took a message, and the fingerprint of the message's content.
type Taken = (String, Fingerprint);
type Lookup = (Fingerprint, oneshot::Sender<Result<Option<Taken>, StoreError>>);

pub(super) struct MessageFinder(mpsc::UnboundedSender<Lookup>);

impl MessageFinder {
    pub fn start(pool: Arc<Pool>) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel::<Lookup>();
        tokio::spawn(async move {
            let mut lookups = Vec::new();
            while queued.recv_many(&mut lookups, MAX_KEYS).await > 0 {
                let found = find_all(&pool, &lookups).await;
                // As with writes, none waits for a timeout of its own after this one's.
                if found.is_err() {
                    lookups.extend(std::iter::from_fn(|| queued.try_recv().ok()));
                }
                for (key, answer) in lookups.drain(..) {
                    let own = found.as_ref().map(|found| found.get(&key).cloned());
                    let _ = answer.send(own.map_err(StoreError::clone));
                }
            }
        });
        Self(queue)
    }

    pub async fn find(&self, key: Fingerprint) -> Result<Option<Taken>, StoreError> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((key, answer));
        answered.await.map_err(|_| StoreError::Unavailable("the store has closed".into()))?
    }
}

async fn find_all(
    pool: &Pool,
    lookups: &[Lookup],
) -> Result<HashMap<Fingerprint, Taken>, StoreError> {
    // The limit keeps this one lookup for each key, however small the table was when it was
    // planned.
    let sql = "SELECT key, (SELECT id FROM countersign_tasks WHERE n = task), content
               FROM unnest($1::bytea[]) AS wanted,
                   LATERAL (SELECT * FROM countersign_messages WHERE key = wanted LIMIT 1) AS m";
    let keys = Vec::from_iter(lookups.iter().map(|(key, _)| key.as_slice()));
    let rows = pool.query(sql, &[&keys]).await?;
    let found = rows.iter().map(|row| {
        let hash = |column| row.get::<_, &[u8]>(column).try_into().unwrap_or_default();
        (hash(0), (row.get(1), hash(2)))
    });
    Ok(found.collect())
}
