//! Group commit. One thread commits whatever is queued, with no timer: under load the queue
//! fills during each fsync, and an idle store commits at once.

use std::sync::mpsc;
use std::thread::JoinHandle;

use countersign_engine::store::StoreError;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::Fault;
use super::messages::Filer;

/// Bounds how long the first write of a batch waits for the rest.
const MAX_BATCH: usize = 1024;

/// A change to the database, which gives a count. It reports a conflict only before it has written
/// anything, so one conflict needs no rollback and does not fail its batch.
type Change = Box<dyn Fn(&Connection, &mut Filer) -> Result<usize, Fault> + Send>;
type Done = Result<usize, StoreError>;

struct Job {
    change: Change,
    done: oneshot::Sender<Done>,
}

pub(super) struct Writer {
    queue: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(mut db: Connection, mut filer: Filer) -> std::io::Result<Self> {
        let (queue, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("store-writer".into()).spawn(move || {
            while let Ok(first) = jobs.recv() {
                // Where this thread shares a core, waking it has interrupted those who fill the queue.
                std::thread::yield_now();
                commit(
                    &mut db,
                    &mut filer,
                    std::iter::once(first).chain(jobs.try_iter()).take(MAX_BATCH).collect(),
                );
            }
        })?;
        Ok(Self { queue: Some(queue), thread: Some(thread) })
    }

    /// Returns once the change is on disk.
    pub async fn write(
        &self,
        change: impl Fn(&Connection) -> Result<(), Fault> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.write_tasks(move |db, _| change(db).map(|()| 0)).await.map(drop)
    }

    /// The same for a change that may add or remove messages, and gives a count.
    pub async fn write_tasks(
        &self,
        change: impl Fn(&Connection, &mut Filer) -> Result<usize, Fault> + Send + 'static,
    ) -> Done {
        let (done, result) = oneshot::channel();
        if let Some(queue) = &self.queue {
            let _ = queue.send(Job { change: Box::new(change), done });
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

fn commit(db: &mut Connection, filer: &mut Filer, batch: Vec<Job>) {
    match transact(db, filer, &batch) {
        Ok(results) => {
            batch.into_iter().zip(results).for_each(|(job, result)| drop(job.done.send(result)))
        }
        // One write may be at fault, so each gets a transaction of its own.
        Err(_) if batch.len() > 1 => batch.into_iter().for_each(|job| commit(db, filer, vec![job])),
        Err(error) => {
            let error = StoreError::from(Fault::Database(error));
            batch.into_iter().for_each(|job| drop(job.done.send(Err(error.clone()))));
        }
    }
}

fn transact(db: &mut Connection, filer: &mut Filer, batch: &[Job]) -> rusqlite::Result<Vec<Done>> {
    let transaction = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    filer.begin(&transaction)?;
    let results = batch.iter().map(|job| match (job.change)(&transaction, filer) {
        Ok(count) => Ok(Ok(count)),
        Err(Fault::Store(conflict)) => Ok(Err(conflict)),
        Err(Fault::Database(error)) => Err(error),
    });
    let results = results.collect::<rusqlite::Result<_>>()?;
    transaction.commit()?;
    filer.committed();
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::sqlite::messages::Index;

    #[tokio::test]
    async fn writes_that_queue_during_a_commit_share_the_next_one() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE t (x)").unwrap();
        let writer = Writer::start(db, Filer::new(Index::for_visitor().into())).unwrap();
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
        assert_eq!(results.iter().filter(|it| it.is_ok()).count(), 49);
        assert_eq!(results[7], Err(StoreError::HeadChanged));
    }
}
