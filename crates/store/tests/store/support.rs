//! Stores and writes for the tests to use.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::{OpenStore, Store, TaskWrite};
use countersign_engine::transition::{self, Command};
use countersign_engine::{Head, Owner, Received};
use countersign_protocol::{Message, Timestamp};
use countersign_store::{OpenError, Postgres, Sqlite};

pub fn open_sqlite(path: impl AsRef<Path>) -> Arc<dyn Store> {
    OpenStore::new(Sqlite::open(path).unwrap()).store
}

pub async fn connect(url: &str) -> Result<Postgres, OpenError> {
    Postgres::connect(url, "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=".parse().unwrap()).await
}

/// A new replica on a PostgreSQL database, with a lease that outlasts any test.
pub async fn replica(url: &str) -> Arc<dyn Store> {
    OpenStore::new(connect(url).await.unwrap().lease(Duration::from_secs(600))).store
}

/// The first write of a task, which leaves it working.
pub fn opening(id: &str, owner: &str, millis: i64) -> TaskWrite {
    let owner = Owner { name: owner.into(), ..Owner::default() };
    let head = Head {
        id: id.into(),
        context_id: format!("context-{id}"),
        owner,
        version: 1,
        ..Head::default()
    };
    transition::open(
        head,
        Received { message: Message::from("go"), ..Received::default() },
        Timestamp::from_millis(millis),
    )
}

/// The write that applies a command after `previous`.
pub fn next(previous: &TaskWrite, command: Command) -> TaskWrite {
    let mut write = TaskWrite { head: previous.head.clone(), ..TaskWrite::default() };
    transition::apply(&mut write, &command, previous.head.updated()).unwrap();
    write.head.version += 1;
    write
}

/// Makes three tests of each of these functions: on SQLite, PostgreSQL and the simulator's store.
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::TempDir::new().unwrap();
                let store = crate::support::open_sqlite(folder.path().join("tasks.db"));
                super::$test(&*store).await;
            }

            #[tokio::test]
            async fn simulated() {
                super::$test(&countersign_simulator::MemoryStore::empty()).await;
            }

            #[tokio::test]
            #[ignore = "needs real parts"]
            async fn postgres() {
                let server = countersign_campaign::Postgres::start().await.unwrap();
                super::$test(&*crate::support::replica(&server.url()).await).await;
            }
        }
    )*};
}
pub(crate) use on_each_store;
