//! Replicas that write to PostgreSQL at the same time.

use std::sync::Arc;
use std::time::Duration;

use countersign_campaign::Postgres as Server;
use countersign_engine::store::{
    AuditQuery, Lifetime, RecordChange, RecordWrite, Store, StoreError, TaskWrite,
};
use countersign_engine::transition::Command;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use tokio_postgres::Client;

use crate::support::{next, opening, replica};

/// Makes each write with the audit record "slow" wait just before it commits, until `SELECT
/// pg_advisory_unlock(7)`.
async fn stall_slow_writes(server: &Server) -> Client {
    let connected = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await;
    let (client, connection) = connected.unwrap();
    tokio::spawn(connection);
    let sql = "SELECT pg_advisory_lock(7);
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON countersign_audit INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.kind = 'slow') EXECUTE FUNCTION stall()";
    client.batch_execute(sql).await.unwrap();
    client
}

async fn until_waiting(client: &Client, count: i64) {
    let sql = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    for _ in 0..3000 {
        if client.query_one(sql, &[]).await.unwrap().get::<_, i64>(0) >= count {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("fewer than {count} statements wait");
}

/// Only checks that there is no such record.
fn absent(key: &str) -> RecordWrite {
    RecordWrite::new(key, RecordChange::Keep).expecting(0)
}

fn with_audit(kind: &str, write: TaskWrite) -> TaskWrite {
    TaskWrite { audit: vec![json!({ "kind": kind })], ..write }
}

async fn replicas<const N: usize>(server: &Server) -> [Arc<dyn Store>; N] {
    let url = server.url();
    join_all([(); N].map(|()| replica(&url))).await.try_into().ok().unwrap()
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_slow_commit_holds_up_no_other_write_and_a_reader_of_the_trail_does_not_pass_it() {
    let server = Server::start().await.unwrap();
    let [one, other] = replicas(&server).await;
    let client = stall_slow_writes(&server).await;
    let ending = |kind, id| {
        let opened = opening(id, "ann", 1);
        let records = vec![absent("freezes")];
        let write = TaskWrite { records, ..with_audit(kind, next(&opened, Command::Cancel)) };
        (opened, write)
    };
    let [slow, quick] = [ending("slow", "a"), ending("quick", "b")];
    tokio::try_join!(one.commit(&slow.0), one.commit(&quick.0)).unwrap();
    let meanwhile = async {
        until_waiting(&client, 1).await;
        other.commit(&quick.1).await.unwrap();
        let release = async {
            until_waiting(&client, 2).await;
            client.batch_execute("SELECT pg_advisory_unlock(7)").await.unwrap();
        };
        tokio::join!(other.audit(AuditQuery { limit: 9, ..AuditQuery::default() }), release).0
    };
    let (_, trail) = tokio::try_join!(one.commit(&slow.1), meanwhile).unwrap();
    let texts = Vec::from_iter(trail.iter().map(|row| &*row.text));
    assert_eq!(texts, [r#"{"kind":"slow"}"#, r#"{"kind":"quick"}"#]);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_write_waits_for_one_that_it_conflicts_with_and_is_then_refused() {
    use StoreError::{DuplicateMessage, HeadChanged, RecordChanged, TooManyOpen};

    let server = Server::start().await.unwrap();
    let [one, other] = replicas(&server).await;
    let client = stall_slow_writes(&server).await;
    let new = |id| opening(id, id, 1);
    let with = |record, write| TaskWrite { records: vec![record], ..write };
    let put = |key| RecordWrite::put(key, &1);
    let same_message = |id| TaskWrite { message: Some(([1; 16], [2; 16])), ..new(id) };
    let limited = |id| TaskWrite { max_open: Some(1), ..opening(id, "limited", 1) };
    let mut holder = with(put("held").lasting(Lifetime::UntilTaskEnds), new("holder"));
    holder.head.holds_records = true;
    one.commit(&holder).await.unwrap();
    let held = one.record("held").await.unwrap().unwrap().version;

    for (first, second, refusal) in [
        (new("a"), new("a"), HeadChanged),
        (same_message("b"), same_message("c"), DuplicateMessage),
        (limited("d"), limited("e"), TooManyOpen(1)),
        (with(put("k"), new("f")), with(put("k").expecting(0), new("g")), RecordChanged),
        (with(put("l"), new("h")), with(absent("l"), new("i")), RecordChanged),
        (
            next(&holder, Command::Cancel),
            with(put("held").expecting(held), new("j")),
            RecordChanged,
        ),
    ] {
        let after_it = async {
            until_waiting(&client, 1).await;
            let release = async {
                until_waiting(&client, 2).await;
                let again = "SELECT pg_advisory_unlock(7); SELECT pg_advisory_lock(7)";
                client.batch_execute(again).await.unwrap();
            };
            tokio::join!(other.commit(&second), release).0
        };
        let first = with_audit("slow", first);
        assert_eq!(tokio::join!(one.commit(&first), after_it), (Ok(()), Err(refusal)));
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn replicas_that_write_the_same_records_in_any_order_never_deadlock() {
    let server = Server::start().await.unwrap();
    let stores: [_; 3] = replicas(&server).await;
    let writers = stores.iter().cycle().zip(0..12).map(async |(store, writer)| {
        for round in 0..30 {
            let key = |place| format!("k{}", (writer + round + place * (1 + writer % 6)) % 7);
            let records = [0, 1, 2, 3].map(|place| RecordWrite::put(key(place), &round));
            store.write_records(&records, &[]).await.unwrap();
        }
    });
    join_all(writers).await;
    let many = Vec::from_iter((0..20_000).map(|key| absent(&key.to_string())));
    assert_eq!(stores[0].write_records(&many, &[]).await, Ok(()), "more than there are locks");
}
