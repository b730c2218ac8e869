//! What is particular to SQLite: the file lock, the format check and the message index.

use std::time::Duration;

use countersign_engine::store::{Fingerprint, OpenStore, Store, StoreError, TaskWrite};
use countersign_engine::transition::{self, Command};
use countersign_engine::{Agent, Engine, Job, Outcome};
use countersign_protocol::Timestamp;
use countersign_store::Sqlite;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use crate::support::{open_sqlite, opening};

#[tokio::test]
async fn a_second_server_is_refused_until_the_first_has_closed_the_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tasks.db");
    let first = OpenStore::new(Sqlite::open(&path).unwrap());
    first.store.commit(&opening("a", "ann", 1)).await.unwrap();
    assert!(Sqlite::open(&path).unwrap_err().to_string().contains("another server has it open"));
    drop(first);
    assert_eq!(open_sqlite(&path).open_tasks(9).await.unwrap(), ["a"]);
}

#[test]
fn a_newer_format_or_another_programs_database_is_refused_untouched() {
    let cases = [
        (
            "PRAGMA application_id = 0x4353474e; PRAGMA user_version = 99; CREATE TABLE t (x)",
            "upgrade the program",
        ),
        ("CREATE TABLE orders (x)", "another program's database"),
    ];
    for (setup, expected) in cases {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("tasks.db");
        rusqlite::Connection::open(&path).unwrap().execute_batch(setup).unwrap();
        let before = std::fs::read(&path).unwrap();
        let error = Sqlite::open(&path).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

fn key(number: u32) -> Fingerprint {
    countersign_trust::digest::fingerprint_fields(&[&number.to_string()])
}

/// A task that ends in its first commit, at `number` milliseconds.
fn short_task(number: u32) -> TaskWrite {
    let mut write = opening(&number.to_string(), "ann", number.into());
    transition::apply(&mut write, &Command::Cancel, Timestamp::from_millis(number.into())).unwrap();
    TaskWrite { message: Some((key(number), [7; 16])), ..write }
}

async fn add(store: &dyn Store, numbers: std::ops::Range<u32>) {
    let writes: Vec<_> = numbers.map(short_task).collect();
    for batch in writes.chunks(500) {
        try_join_all(batch.iter().map(|write| store.commit(write))).await.unwrap();
    }
}

/// Those of the numbers whose message the store finds.
async fn known(store: &dyn Store, numbers: std::ops::Range<u32>) -> Vec<u32> {
    let mut known = Vec::new();
    for number in numbers {
        if let Some(found) = store.find_message(key(number)).await.unwrap() {
            assert_eq!(found, (number.to_string(), [7; 16]));
            known.push(number);
        }
    }
    known
}

/// There are enough messages that flushing passes over the keys more than once. Closing the store
/// flushes nothing, so the restart is like one after a crash.
#[tokio::test]
async fn messages_are_known_while_buffered_once_flushed_and_after_a_restart() {
    const COUNT: u32 = 50_000;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tasks.db");
    let number = |sql| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .query_row(sql, [], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    let store = open_sqlite(&path);
    add(&*store, 0..COUNT).await;
    assert!((1..COUNT).contains(&number("SELECT task FROM filed")));
    assert!((COUNT / 2..COUNT).contains(&number("SELECT count(*) FROM messages")));
    assert_eq!(known(&*store, 0..COUNT + 9).await, Vec::from_iter(0..COUNT));
    for repeated in [0, COUNT - 1] {
        let repeat =
            TaskWrite { message: Some((key(repeated), [7; 16])), ..opening("again", "ann", 1) };
        assert_eq!(store.commit(&repeat).await, Err(StoreError::DuplicateMessage));
    }
    drop(store);
    let store = open_sqlite(&path);
    assert_eq!(known(&*store, 0..COUNT).await.len(), COUNT as usize);
}

#[tokio::test]
async fn a_message_whose_task_takes_the_row_of_a_removed_one_is_known_after_a_restart() {
    let folder = TempDir::new().unwrap();
    let open = || open_sqlite(folder.path().join("tasks.db"));
    add(&*open(), 0..3).await;
    let store = open();
    add(&*store, 3..5).await;
    assert_eq!(store.remove_ended(Timestamp::from_millis(9), 9).await, Ok(5));
    add(&*store, 4..6).await;
    drop(store);
    assert_eq!(known(&*open(), 0..9).await, [4, 5]);
}

#[tokio::test]
async fn a_due_job_that_panics_is_tried_again() {
    let folder = TempDir::new().unwrap();
    let agent = Agent::new("a", "b", |_| async { Ok(Outcome::done()) });
    let engine = Engine::offline(
        agent.into(),
        OpenStore::new(Sqlite::open(folder.path().join("db")).unwrap()),
    );
    let (tried, mut tries) = tokio::sync::mpsc::unbounded_channel();
    let earliest = |_| {
        let tried = tried.clone();
        let attempt = async move {
            tried.send(()).unwrap();
            panic!("on purpose")
        };
        async { Ok(vec![Job { name: "work".into(), due: Timestamp::default(), attempt }]) }
    };
    let twice = async { tries.recv().await.and(tries.recv().await) };
    let twice = tokio::time::timeout(Duration::from_secs(90), twice);
    tokio::select! {
        () = engine.run_due_jobs(1, engine.outbox(), earliest) => unreachable!(),
        twice = twice => assert_eq!(twice, Ok(Some(()))),
    }
}
