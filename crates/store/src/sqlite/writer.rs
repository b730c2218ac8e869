//! Group commit. One thread commits whatever is queued, with no timer: under load the queue
//! fills during each fsync, and an idle store commits at once.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use countersign_engine::store::StoreError;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::checkpointer::Checkpointer;
use super::core_sharing::CoreSharing;
use super::counts::CountChanges;
use super::error::QueryError;
use super::message_index::IndexWriter;

/// Bounds how long the first write of a batch waits for the rest.
const MAX_BATCH: usize = 1024;

/// Runs one write's statements, and returns a count, such as of the tasks removed.
///
/// It must report any conflict before it writes anything. Then the conflict needs no rollback, and
/// does not fail the rest of the batch.
type Operation = Box<dyn Fn(&Connection, &mut Deferred) -> Count + Send>;
type Count = Result<usize, QueryError>;
type WriteResult = Result<usize, StoreError>;

/// What a write changes in memory, to be written later together with others' changes.
pub(super) struct Deferred {
    pub messages: IndexWriter,
    pub counts: CountChanges,
}

struct QueuedWrite {
    operation: Operation,
    done: oneshot::Sender<WriteResult>,
}

pub(super) struct Writer {
    queue: Option<mpsc::Sender<QueuedWrite>>,
    thread: Option<JoinHandle<()>>,
    sharing: Arc<CoreSharing>,
}

impl Writer {
    pub fn start(
        mut db: Connection,
        messages: IndexWriter,
        checkpointer: Option<Checkpointer>,
    ) -> std::io::Result<Self> {
        let mut deferred = Deferred { messages, counts: CountChanges::default() };
        let (queue, queued) = mpsc::channel();
        let sharing = Arc::new(CoreSharing::new());
        let turns = sharing.clone();
        let thread = std::thread::Builder::new().name("store-writer".into()).spawn(move || {
            while let Ok(first) = queued.recv() {
                turns.gather();
                let batch = std::iter::once(first).chain(queued.try_iter()).take(MAX_BATCH);
                let batch: Vec<_> = batch.collect();
                turns.commit(batch.len(), || commit(&mut db, &mut deferred, batch));
                checkpointer.iter().for_each(|checkpointer| checkpointer.after_commit(&db));
            }
            // The last connection to close empties the log.
            drop(checkpointer);
        })?;
        Ok(Self { queue: Some(queue), thread: Some(thread), sharing })
    }

    /// Queues an operation, and returns once its transaction is on disk.
    pub async fn write(
        &self,
        operation: impl Fn(&Connection) -> Result<(), QueryError> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.write_tasks(move |db, _| operation(db).map(|()| 0)).await.map(drop)
    }

    /// Like [`write`](Self::write), for an operation that changes tasks and returns a count.
    pub async fn write_tasks(
        &self,
        operation: impl Fn(&Connection, &mut Deferred) -> Count + Send + 'static,
    ) -> WriteResult {
        let (done, result) = oneshot::channel();
        if let Some(queue) = &self.queue {
            let write = QueuedWrite { operation: Box::new(operation), done };
            self.sharing.queue(|| drop(queue.send(write)));
        }
        result
            .await
            .unwrap_or_else(|_| Err(StoreError::Failed("the store's writer has stopped".into())))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// Commits a batch as one transaction, and then sends each write its result.
fn commit(db: &mut Connection, deferred: &mut Deferred, batch: Vec<QueuedWrite>) {
    match transact(db, deferred, &batch) {
        Ok(results) => {
            for (write, result) in batch.into_iter().zip(results) {
                let _ = write.done.send(result);
            }
        }
        // A single write may be the cause, so each is tried again in a transaction of its own.
        Err(_) if batch.len() > 1 => {
            for write in batch {
                commit(db, deferred, vec![write]);
            }
        }
        Err(error) => {
            let error = StoreError::from(QueryError::Database(error));
            for write in batch {
                let _ = write.done.send(Err(error.clone()));
            }
        }
    }
}

fn transact(
    db: &mut Connection,
    deferred: &mut Deferred,
    batch: &[QueuedWrite],
) -> rusqlite::Result<Vec<WriteResult>> {
    let transaction = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    deferred.counts = CountChanges::default();
    deferred.messages.begin(&transaction)?;
    let results = batch.iter().map(|write| match (write.operation)(&transaction, deferred) {
        Ok(count) => Ok(Ok(count)),
        Err(QueryError::Store(conflict)) => Ok(Err(conflict)),
        Err(QueryError::Database(error)) => Err(error),
    });
    let results = results.collect::<rusqlite::Result<_>>()?;
    deferred.counts.write(&transaction)?;
    transaction.commit()?;
    deferred.messages.committed();
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::sqlite::message_index::MessageIndex;

    #[tokio::test]
    async fn writes_that_queue_during_a_commit_share_the_next_one() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE t (x)").unwrap();
        let writer =
            Writer::start(db, IndexWriter::new(MessageIndex::for_visitor().into()), None).unwrap();
        let (started, has_started) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let mut first = Box::pin(writer.write(move |_| {
            started.send(()).unwrap();
            released.recv().unwrap();
            Ok(())
        }));
        assert!(futures_util::poll!(&mut first).is_pending());
        has_started.recv().unwrap();

        // A transaction turns this setting off when it ends, so finding it off marks a new one.
        let transactions = Arc::new(AtomicUsize::new(0));
        let writes = (0..50).map(|n| {
            let transactions = transactions.clone();
            writer.write(move |db| {
                let continued: bool =
                    db.query_row("PRAGMA defer_foreign_keys", [], |row| row.get(0))?;
                transactions.fetch_add(usize::from(!continued), SeqCst);
                db.execute_batch("PRAGMA defer_foreign_keys = ON")?;
                if n == 7 {
                    return Err(StoreError::HeadChanged.into());
                }
                Ok(db.execute_batch("INSERT INTO t VALUES (1)")?)
            })
        });
        let mut writes: Vec<_> = writes.map(Box::pin).collect();
        for write in &mut writes {
            assert!(futures_util::poll!(write).is_pending());
        }
        release.send(()).unwrap();
        let results = futures_util::future::join_all(writes).await;
        assert_eq!(transactions.load(SeqCst), 1);
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 49);
        assert_eq!(results[7], Err(StoreError::HeadChanged));
    }
}
