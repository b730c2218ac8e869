//! A real full disk: a small tmpfs in the gate's own mount namespace.

use std::fs;

use countersign_protocol::Message;
use rusqlite::Connection;
use tokio::process::Command;

use crate::support::{Gate, PROGRAM, Tools, assert_completed, http};

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(""));
    let script = concat!(
        r#"mkdir countersign-state && mount -t tmpfs -o size=8m tmpfs countersign-state && "#,
        r#"echo $$ >pid && exec "$0" serve"#,
    );
    let mut serve = Command::new("unshare");
    serve
        .args(["--map-root-user", "--mount", "sh", "-c", script, PROGRAM])
        .current_dir(&gate.folder);
    gate.restart_as(serve).await;
    let inside = format!("/proc/{}/cwd/countersign-state", gate.read("pid").trim());
    let before = gate.ask(Tools::request("a", 1)).await;

    let readiness =
        async || http().get(format!("{}/readyz", gate.url)).send().await.unwrap().status();
    assert_eq!(readiness().await, 200);

    fs::write(format!("{inside}/filler"), vec![0; 8 << 20]).unwrap_err();
    assert_eq!(readiness().await, 503);
    let message = Message::from(Tools::request("b", 1));
    let refusal = gate.client("monitor").await.send(message.clone()).await.unwrap_err();
    assert!(refusal.is_transient() && refusal.to_string().contains("disk is full"), "{refusal}");
    assert!(gate.vote("oncall", "approve", &before).await.is_err() && tools.calls().is_empty());

    fs::remove_file(format!("{inside}/filler")).unwrap();
    assert_eq!(readiness().await, 200);
    for task in [before, gate.ask(message).await] {
        assert_completed(&gate.approve_and_wait(&task).await);
    }
    for name in ["countersign.db", "countersign.db-wal", "master.key"] {
        fs::copy(format!("{inside}/{name}"), gate.path("countersign-state").join(name)).unwrap();
    }
    let db = Connection::open(gate.path("countersign-state/countersign.db")).unwrap();
    assert_eq!(
        db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
        "ok"
    );
    assert_eq!((gate.operate(&["audit", "verify"]).await.code, tools.calls().len()), (0, 2));
}
