use countersign_engine::store::Storage;
use countersign_store::Sqlite;
use tempfile::TempDir;

use crate::contract::opening;

#[tokio::test]
async fn a_second_server_is_refused_until_the_first_has_closed_the_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tasks.db");
    let first = Storage::from(Sqlite::open(&path).unwrap());
    first.store.commit(&opening("a", "ann", 1)).await.unwrap();
    assert!(Sqlite::open(&path).unwrap_err().to_string().contains("another server has it open"));
    drop(first);
    assert_eq!(
        Storage::from(Sqlite::open(&path).unwrap()).store.open_tasks(9).await.unwrap(),
        ["a"]
    );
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
