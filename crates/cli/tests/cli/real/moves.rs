//! `store move`, to a real PostgreSQL. The MCP server is a stand-in.

use std::collections::BTreeSet;
use std::fs;

use countersign_campaign::Postgres;
use countersign_protocol::Message;
use countersign_protocol::TaskState::{Completed, Rejected};
use rusqlite::Connection;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{
    Browser, CommandOutput, Gate, Tools, assert_completed, ending, needing, token,
};

const FILE: &str = "countersign-state/countersign.db";

async fn move_to(gate: &Gate, url: &str) -> CommandOutput {
    gate.operate(&["store", "move", "--to", url, "-o", "json"]).await
}

fn name_store(gate: &Gate, url: &str) {
    gate.write(
        "countersign.toml",
        &format!("{}\n[store]\nurl = {url:?}\n", gate.read("countersign.toml")),
    );
}

fn sqlite_number(gate: &Gate, sql: &str) -> i64 {
    Connection::open(gate.path(FILE)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap_or(0)
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn all_that_a_gate_knows_moves_with_it_and_its_waiting_request_runs_once() {
    let (tools, database) = (Tools::start().await, Postgres::start().await.unwrap());
    let policy = r#"@approval("2 of sre") permit (principal, action, resource == Target::"two");
        @approval("sre") @grant("1h") permit (principal, action, resource == Target::"granted");
        permit (principal, action, resource);"#;
    let guard = "target = 'key'\n[guards.once]\ncooldown = '1h'\nskills = ['kv.once']\n\
                 [skills.'kv.once']\nmcp = 'kv'\ntool = 'set'\ntarget = 'key'";
    let mut gate = Gate::with_policy(&tools.config(guard), policy).await;
    let request =
        |skill, key, value| json!({ "skill": skill, "input": { "key": key, "value": value } });
    let known = Message::from(request("kv.once", "cooling", 1)).with_id("known");
    let done = gate.send("monitor", known.clone()).await;
    let unread = gate.send("monitor", Message::from("prose").with_id("prose")).await;
    let granted = gate.ask(request("kv.set", "granted", 1)).await;
    gate.cast("oncall", &granted, json!({ "decision": "approve", "grant": {} })).await.unwrap();
    gate.ended(&granted).await;
    let waiting = gate.ask(request("kv.set", "two", 1)).await;
    gate.vote("oncall", "approve", &waiting).await.unwrap();
    gate.operate(&["freeze", "--target", "frozen"]).await;
    let (keys, browser) = (gate.keys().await, Browser::sign_in(&gate, &token("oncall")).await);

    assert!(move_to(&gate, &database.url()).await.stderr.contains("another server has it open"));
    gate.kill().await;
    let held_open = Connection::open(gate.path(FILE)).unwrap();
    let moved = move_to(&gate, &database.url()).await;
    assert_eq!(moved.json()["tasks"], 4, "{}", moved.stderr);
    assert!(held_open.execute("DELETE FROM records", []).is_err());
    // Every release refuses a version above its own.
    assert!(sqlite_number(&gate, "PRAGMA user_version") > 1000);
    assert!(gate.operate(&["serve"]).await.stderr.contains("moving it to PostgreSQL"));
    let other = Postgres::start().await.unwrap();
    assert!(move_to(&gate, &other.url()).await.stderr.contains("another database already"));

    name_store(&gate, &database.url());
    gate.restart().await;
    assert!(!gate.read("log").contains("are not in use"));
    assert_eq!(gate.keys().await, keys);
    assert_eq!(gate.send("monitor", known).await, done);
    assert_eq!(gate.send("monitor", Message::from("prose").with_id("prose")).await, unread);
    for (skill, key, expected) in [
        ("kv.once", "cooling", (Rejected, "COOLDOWN")),
        ("kv.set", "frozen", (Rejected, "FROZEN")),
        ("kv.set", "granted", (Completed, "")),
    ] {
        let task = gate.send("monitor", request(skill, key, 2)).await;
        assert_eq!((task.status.state, ending(&task).1), expected);
    }
    gate.vote("backup", "approve", &waiting).await.unwrap();
    assert_eq!(gate.receipt(&waiting).await["approvals"].as_array().unwrap().len(), 2);
    assert!(browser.listed(&gate, "/history?q=granted+approved").await.contains(&granted.id));

    assert_eq!(move_to(&gate, &database.url()).await.json()["alreadyMoved"], true);
    assert_completed(&gate.current(&waiting).await);
    assert_eq!([tools.calls_for("two"), tools.calls_for("cooling")], [1, 1]);
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

/// The URL of a proxy that passes on this many of one client's requests, and then hangs up on both.
/// It never passes on a move's last request.
async fn cut_after(mut requests: usize, port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = Postgres::url_at(listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await?;
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let ((mut asked, mut to_client), (mut answers, mut to_server)) =
            (client.split(), server.split());
        let forward = async {
            while requests > 0 {
                // Only the messages that open a connection have no letter, and begin with a zero.
                let mut letter = [0];
                asked.peek(&mut letter).await?;
                let mut message = if letter == [0] { vec![] } else { vec![asked.read_u8().await?] };
                let length = asked.read_u32().await?;
                message.extend(length.to_be_bytes());
                (&mut asked).take(u64::from(length) - 4).read_to_end(&mut message).await?;
                if String::from_utf8_lossy(&message).contains("ANALYZE") {
                    break;
                }
                to_server.write_all(&message).await?;
                // A request ends with Query or with Sync.
                requests -= usize::from(b"QS".contains(&letter[0]));
            }
            std::io::Result::Ok(())
        };
        tokio::select! {
            cut = forward => cut,
            closed = tokio::io::copy(&mut answers, &mut to_client) => closed.map(drop),
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_move_that_is_cut_at_any_point_never_leaves_two_stores_and_can_be_run_again() {
    let (tools, database) = (Tools::start().await, Postgres::start().await.unwrap());
    let mut gate = Gate::with_policy(&tools.config(""), &needing("sre")).await;
    let waiting = gate.ask(Tools::request("a", 1)).await;
    gate.kill().await;
    let (config, mut seen) = (gate.read("countersign.toml"), BTreeSet::new());
    for requests in 0.. {
        assert_ne!(move_to(&gate, &cut_after(requests, database.port).await).await.code, 0);
        // The lock is free once PostgreSQL has dealt with all that the cut connection had sent.
        let version = "SELECT pg_advisory_lock(1129531214); SELECT version FROM countersign_format";
        let new = match database.sql(version).map(|text| text.trim().parse::<i64>().unwrap()) {
            Err(_) => "none",
            Ok(1000..) => "closed",
            Ok(_) => "open",
        };
        let old = match sqlite_number(&gate, "SELECT 1 + released FROM moved") {
            0 => "open",
            1 => "marked",
            _ => "released",
        };
        if seen.insert((old, new)) && new == "closed" {
            name_store(&gate, &database.url());
            assert!(gate.operate(&["serve"]).await.stderr.contains("unfinished copy"));
            gate.write("countersign.toml", &config);
        }
        if old == "released" {
            break;
        }
    }
    let steps =
        [("open", "none"), ("open", "closed"), ("marked", "closed"), ("released", "closed")];
    assert_eq!(seen, steps.into());

    assert_eq!(move_to(&gate, &database.url()).await.code, 0);
    name_store(&gate, &database.url());
    gate.restart().await;
    assert_completed(&gate.approve_and_wait(&waiting).await);
    assert_eq!((tools.calls().len(), gate.operate(&["audit", "verify"]).await.code), (1, 0));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn a_copy_that_differs_is_not_opened() {
    let (tools, database) = (Tools::start().await, Postgres::start().await.unwrap());
    let mut gate = Gate::start(&tools.config("")).await;
    gate.kill().await;
    let garble = "CREATE FUNCTION garble() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.value := NEW.value || ' '; RETURN NEW; END $$;
        CREATE FUNCTION arm() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF to_regclass('countersign_move') IS NOT NULL THEN
                CREATE TRIGGER garble BEFORE INSERT ON countersign_records
                FOR EACH ROW EXECUTE FUNCTION garble();
            END IF; END $$;
        CREATE EVENT TRIGGER arm ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
        EXECUTE FUNCTION arm()";
    database.sql(garble).unwrap();
    assert!(move_to(&gate, &database.url()).await.stderr.contains("its records differs"));

    // It has never served, so the store can still go elsewhere, and then no longer there.
    let other = Postgres::start().await.unwrap();
    assert_eq!(move_to(&gate, &other.url()).await.code, 0);
    database.sql("DROP FUNCTION garble CASCADE").unwrap();
    assert!(move_to(&gate, &database.url()).await.stderr.contains("another database already"));
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn naming_postgres_without_a_move_is_warned_of_and_a_store_in_use_is_not_overwritten() {
    let (tools, database) = (Tools::start().await, Postgres::start().await.unwrap());
    let mut gate = Gate::start(&tools.config("")).await;
    gate.kill().await;
    name_store(&gate, &database.url());
    let examined = gate.operate(&["doctor"]).await;
    assert!(
        examined.code == 1 && examined.stdout.contains("has not been moved"),
        "{}",
        examined.stdout
    );
    gate.restart().await;
    assert!(
        gate.read("log").lines().any(|line| line.contains("WARN") && line.contains("store move"))
    );

    assert!(move_to(&gate, &database.url()).await.stderr.contains("has another store"));
    assert!(sqlite_number(&gate, "PRAGMA user_version") < 1000);
    fs::remove_file(gate.path(FILE)).unwrap();
    assert_eq!(gate.operate(&["doctor"]).await.code, 0);
}
