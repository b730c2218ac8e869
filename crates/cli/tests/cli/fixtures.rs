//! Stores in each released format. Every later release must open these same files, so add a folder
//! for a new format, and never regenerate an old one.
//!
//! Each holds a completed task, a denied one, and one with the first of its two approvals, whose
//! plan expires in a hundred years. `fixtures/server.sh` is their MCP server, a stand-in.

use std::fs;
use std::path::{Path, PathBuf};

use countersign_campaign::Postgres;
use countersign_protocol::{Message, TaskPushNotificationConfig, TaskState::*};
use serde_json::json;

use crate::support::{Browser, Gate, assert_completed, token};

/// The format that this release writes.
const FORMAT: u32 = 4;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn configure(store: &str) -> Gate {
    let gate =
        Gate::configure(&format!("{}{store}", fs::read_to_string(fixture("tables.toml")).unwrap()));
    for name in ["server.sh", "policy.cedar", "master.key"] {
        fs::copy(fixture(name), gate.path(name)).unwrap();
    }
    fs::create_dir(gate.path("countersign-state")).unwrap();
    gate
}

fn request(name: &str) -> Message {
    Message::from(
        json!({ "input": { "name": name, "password": "sealed" }, "reason": "for the fixture" }),
    )
    .with_id(name)
}

async fn completes(mut gate: Gate) {
    gate.restart().await;
    let [done, denied, waiting] = [
        gate.send("monitor", request("done")).await,
        gate.send("monitor", request("denied")).await,
        gate.send("monitor", request("waiting")).await,
    ];
    assert_eq!(
        [&done, &denied, &waiting].map(|task| task.status.state),
        [Completed, Rejected, AuthRequired]
    );
    assert_eq!(gate.client("monitor").await.list_push_configs(&waiting.id).await.unwrap().len(), 1);
    assert_eq!(gate.api("backup", "", None).await.1["approvals"][0]["taskId"], waiting.id);
    for task in [&done, &denied, &waiting] {
        let browser = Browser::sign_in(&gate, &token("oncall")).await;
        let (_, page) = browser.get(&gate, &format!("/requests/{}", task.id)).await;
        assert!(page.contains("for the fixture"), "{page}");
    }
    gate.vote("backup", "approve", &waiting).await.unwrap();
    assert_completed(&gate.ended(&waiting).await);
    for (task, votes) in [(&done, 2), (&denied, 1), (&waiting, 2)] {
        assert_eq!(gate.receipt(task).await["approvals"].as_array().unwrap().len(), votes);
    }
    let browser = Browser::sign_in(&gate, &token("oncall")).await;
    let found = browser.get(&gate, "/history?q=fixture+approved&approver=backup").await.1;
    assert_eq!(
        [&done, &denied, &waiting].map(|task| found.contains(&task.id)),
        [true, false, true]
    );
    assert!(gate.read("calls").lines().count() == 1 && gate.read("calls").contains("sealed"));
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

/// Writes the fixture for this release's format if it is missing. The test then fails, so that the
/// new file is seen and committed.
async fn make_if_missing(file: &Path, store: &str, dump: impl FnOnce(&Gate) -> Vec<u8>) {
    if file.exists() {
        return;
    }
    let mut gate = configure(store);
    gate.restart().await;
    for (name, votes) in [
        ("done", &[("oncall", "approve"), ("backup", "approve")][..]),
        ("denied", &[("oncall", "deny")]),
        ("waiting", &[("oncall", "approve")]),
    ] {
        let task = gate.ask(request(name)).await;
        for (voter, decision) in votes {
            gate.vote(voter, decision, &task).await.unwrap();
        }
        if name == "waiting" {
            let config = TaskPushNotificationConfig::new("http://127.0.0.1:1/");
            gate.edit_config(
                "[policy]",
                "[push]\nallow_http = true\nallow_networks = [\"127.0.0.0/8\"]\n[policy]",
            );
            gate.restart().await;
            gate.client("monitor").await.create_push_config(&task.id, config).await.unwrap();
        } else {
            gate.ended(&task).await;
        }
    }
    gate.terminate().await.wait().await.unwrap();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, dump(&gate)).unwrap();
    panic!("{} was missing, and has been made", file.display());
}

#[tokio::test]
async fn each_sqlite_format_opens_and_its_waiting_task_completes() {
    let place = "countersign-state/countersign.db";
    let file = |format| fixture(&format!("{format}/sqlite.db"));
    make_if_missing(&file(FORMAT), "", |gate| fs::read(gate.path(place)).unwrap()).await;
    for format in 1..=FORMAT {
        let gate = configure("");
        fs::copy(file(format), gate.path(place)).unwrap();
        completes(gate).await;
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_postgres_format_opens_and_its_waiting_task_completes() {
    for format in 1..=FORMAT {
        let (file, database) =
            (fixture(&format!("{format}/postgres.sql")), Postgres::start().await.unwrap());
        let store = format!("url = {:?}", database.url());
        if format == FORMAT {
            make_if_missing(&file, &store, |_| database.dump().unwrap().into()).await;
        }
        database.sql(&fs::read_to_string(file).unwrap()).unwrap();
        completes(configure(&store)).await;
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_sqlite_format_moves_to_postgres_and_its_waiting_task_completes() {
    for format in 1..=FORMAT {
        let database = Postgres::start().await.unwrap();
        let gate = configure(&format!("url = {:?}", database.url()));
        let place = gate.path("countersign-state/countersign.db");
        fs::copy(fixture(&format!("{format}/sqlite.db")), place).unwrap();
        let moved = gate.operate(&["store", "move", "--to", &database.url()]).await;
        assert_eq!(moved.code, 0, "{}", moved.stderr);
        completes(gate).await;
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn replicas_that_start_together_upgrade_the_first_format_and_shut_out_an_older_one() {
    let database = Postgres::start().await.unwrap();
    database.sql(&fs::read_to_string(fixture("1/postgres.sql")).unwrap()).unwrap();
    // This is how the release of that format writes.
    let write_as_older = || database.sql("SELECT countersign_write(1, 1, '[]')");
    assert!(write_as_older().is_ok());
    let [mut one, mut other] = [(); 2].map(|()| configure(&format!("url = {:?}", database.url())));
    assert!(one.operate(&["audit", "verify"]).await.stderr.contains("start this release's server"));
    tokio::join!(one.restart(), other.restart());
    assert!(write_as_older().unwrap_err().to_string().contains("upgrade this replica"));
    assert_eq!(other.api("backup", "", None).await.1["approvals"].as_array().unwrap().len(), 1);
    other.kill().await;
    completes(one).await;
}
