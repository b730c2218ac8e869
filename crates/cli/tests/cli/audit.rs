use countersign_protocol::Message;
use serde_json::Value;

use crate::support::{Gate, Tools};

/// Returns a stopped gate and the id of its approved task. Its audit log holds an approved request,
/// a refused vote and a denied request. A checkpoint was exported after each request.
async fn with_history() -> (Gate, String) {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    let approved = gate.approve_and_wait(&gate.ask(Tools::request("a", 1)).await).await;
    gate.write("first.jws", &gate.operate(&["audit", "checkpoint"]).await.stdout);
    gate.restart().await;
    let denied = gate.ask(Tools::request("b", 2)).await;
    gate.vote("assistant", "approve", &denied).await.unwrap_err();
    gate.vote("oncall", "deny", &denied).await.unwrap();
    gate.ended(&denied).await;
    gate.kill().await;
    gate.write(
        "last.jws",
        &gate.operate(&["audit", "checkpoint"]).await.stdout.replace('\n', "\r\n"),
    );
    (gate, approved.id)
}

#[tokio::test]
async fn every_request_refusal_decision_and_call_is_listed() {
    let (gate, approved) = with_history().await;
    let kinds = async |filter: &[&str]| {
        let listed =
            gate.operate(&[&["audit", "list", "-o", "json"], filter].concat()).await.json();
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|record| record["kind"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(kinds(&["--task-id", &approved]).await, "request plan waiting decision call ending");
    assert_eq!(kinds(&["--limit", "6"]).await, "request plan waiting refusal decision ending");
    let listed = gate.operate(&["audit", "list", "--kind", "decision"]).await.stdout;
    assert!(
        listed.contains("oncall approved by api") && listed.contains("oncall denied by api"),
        "{listed}"
    );
}

#[tokio::test]
async fn verify_finds_an_edited_a_removed_and_a_reordered_record_and_a_cut_tail() {
    let (gate, _) = with_history().await;
    let verify = async |more: &[&str]| {
        let ran = gate.operate(&[&["audit", "verify", "-o", "json"], more].concat()).await;
        assert_eq!(ran.json()["problems"] == Value::Array(Vec::new()), ran.code == 0);
        ran.code
    };
    assert_eq!(
        [
            verify(&[]).await,
            verify(&["--checkpoint", "first.jws"]).await,
            verify(&["--checkpoint", "last.jws"]).await
        ],
        [0; 3]
    );

    gate.execute_sql(
        "CREATE TABLE true_audit AS SELECT n, checkpoint, record FROM audit; \
         CREATE TABLE true_checkpoints AS SELECT * FROM checkpoints",
    );
    let restore = "DELETE FROM audit; \
                   DELETE FROM checkpoints; \
                   INSERT INTO checkpoints SELECT * FROM true_checkpoints; \
                   INSERT INTO audit (n, checkpoint, record) SELECT * FROM true_audit;";
    // The first seven records are the gate's start and the approved request.
    for (change, without_export) in [
        ("UPDATE audit SET record = replace(record, 'oncall', 'backup')", 1),
        ("DELETE FROM audit WHERE n = 4", 1),
        ("DELETE FROM audit WHERE n <= 7", 1),
        ("DELETE FROM audit WHERE record LIKE '%\"refusal\"%'", 1),
        (
            "UPDATE audit SET record = \
             (SELECT record FROM true_audit t WHERE t.n = 9 - audit.n) WHERE n IN (4, 5)",
            1,
        ),
        ("DELETE FROM checkpoints WHERE number = 1", 1),
        (
            "DELETE FROM checkpoints; \
             UPDATE audit SET checkpoint = NULL; \
             DELETE FROM audit WHERE n <= 7",
            1,
        ),
        (
            "INSERT INTO audit (record) SELECT record FROM audit WHERE record LIKE '%\"refusal\"%'",
            1,
        ),
        (
            "DELETE FROM checkpoints \
             WHERE number > (SELECT checkpoint FROM audit WHERE n = 7); \
             DELETE FROM audit WHERE n > 7",
            0,
        ),
    ] {
        gate.execute_sql(&format!("{restore} {change}"));
        assert_eq!(
            [verify(&[]).await, verify(&["--checkpoint", "last.jws"]).await],
            [without_export, 1],
            "{change}"
        );
    }
    gate.execute_sql(restore);
    assert_eq!(verify(&["--checkpoint", "last.jws"]).await, 0);
}

#[tokio::test]
async fn a_flood_of_refusals_gets_few_records_and_is_still_counted() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("[limits]\nmax_requests_per_second = 10000")).await;
    let client = gate.client("clerk").await;
    for _ in 0..256 {
        client.send(Message::from(Tools::request("a", 1))).await.unwrap_err();
    }
    let records = gate
        .operate(&["audit", "list", "--kind", "refusal", "--limit", "999", "-o", "json"])
        .await
        .json();
    assert_eq!(records.as_array().unwrap().len(), 66);
    assert_eq!(gate.operate(&["report", "-o", "json"]).await.json()["authorizationRefusals"], 256);
}
