//! Evidence for other tools and for auditors: lists of the trail, and receipts. The MCP server is a
//! stand-in.

use std::process::Stdio;

use countersign_protocol::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{ALLOW_ALL, Gate, PROGRAM, Tools, eventually, needing, with_timeout};

async fn lines(gate: &Gate, arguments: &[&str]) -> Vec<Value> {
    let ran = gate.operate(&[&["audit", "list", "-o", "jsonl"], arguments].concat()).await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_period_and_an_export_have_every_record_and_other_lists_the_newest() {
    let mut gate = Gate::with_policy(&Tools::start().await.config(""), ALLOW_ALL).await;
    gate.kill().await;
    // One record a second, over more than two pages.
    gate.execute_sql(
        "WITH RECURSIVE seconds (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM seconds WHERE i < 2499)
         INSERT INTO audit (record)
         SELECT json_set(record, '$.at', strftime('%FT%TZ', 4000000000 + i, 'unixepoch'))
         FROM seconds, audit WHERE n = 1 ORDER BY i",
    );
    let at = |second: i64| Timestamp::from_millis((4_000_000_000 + second) * 1000).to_string();
    for (arguments, first, last) in [
        (&[][..], 1, 2501),
        (&["--since", &at(10)], 12, 2501),
        (&["--since", &at(10), "--until", &at(1300)], 12, 1301),
        (&["--until", &at(1300), "--limit", "3"], 1299, 1301),
        (&["--before", "50", "--limit", "2", "--kind", "start"], 48, 49),
    ] {
        let numbers = lines(&gate, arguments).await.into_iter().map(|line| line["number"].clone());
        assert!(numbers.eq(first..=last), "{arguments:?}");
    }
    assert_eq!(lines(&gate, &["--since", &at(2500)]).await.len(), 0);
    let listed = gate.operate(&["audit", "list", "-o", "json"]).await.json();
    assert_eq!([&listed[0]["number"], &listed[99]["number"]], [2402, 2501]);
    for refused in [&["audit", "verify", "-o", "csv"][..], &["audit", "list", "-f", "-o", "json"]] {
        assert_eq!(gate.operate(refused).await.code, 2);
    }
}

#[tokio::test]
async fn a_followed_list_has_each_record_once_as_it_is_written() {
    let gate = Gate::with_policy(&Tools::start().await.config(""), ALLOW_ALL).await;
    gate.send("monitor", Tools::request("a", 1)).await;
    let mut task = gate.send("monitor", Tools::request("b", 1)).await;
    let mut follow = Command::new(PROGRAM);
    follow.args(["audit", "list", "--follow", "--limit", "1", "--kind", "ending", "-o", "jsonl"]);
    let follow = follow.current_dir(&gate.folder).stdout(Stdio::piped()).kill_on_drop(true);
    let mut follow = follow.spawn().unwrap();
    let mut said = BufReader::new(follow.stdout.take().unwrap()).lines();
    for key in ["c", "d", "e"] {
        let line: Value = with_timeout(said.next_line()).await.unwrap().unwrap().parse().unwrap();
        assert_eq!(line["taskId"], task.id);
        task = gate.send("monitor", Tools::request(key, 1)).await;
    }
}

#[tokio::test]
async fn an_endings_row_says_by_itself_what_happened_and_no_cell_is_a_formula() {
    let config = Tools::start().await.config("target = 'key'");
    let gate = Gate::with_policy(&config, &needing("2 of sre")).await;
    let task = gate.ask(Tools::request("=cmd|' /C calc'!A0,\"x\";@SUM(1)", 1)).await;
    gate.cast("backup", &task, json!({ "decision": "approve", "note": "+1\n-1" })).await.unwrap();
    gate.approve_and_wait(&task).await;
    let exported = gate.operate(&["audit", "list", "-o", "csv"]).await.stdout;
    let mut reader = csv::Reader::from_reader(exported.as_bytes());
    let rows: Vec<std::collections::BTreeMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!([rows.len(), exported.lines().count() - 1], [lines(&gate, &[]).await.len(); 2]);
    let mut parts = rows.iter().flat_map(|row| row.values()).flat_map(|cell| cell.split(';'));
    assert!(!parts.any(|part| part.starts_with(['=', '+', '-', '@'])), "{exported}");

    let ending = rows.last().unwrap();
    assert_eq!(
        ["kind", "person", "skill", "approvedBy", "state"].map(|column| &*ending[column]),
        ["ending", "monitor", "kv.set", "backup and oncall", "completed"]
    );
    let words = &ending["description"];
    assert!(
        words.starts_with("Ended as completed: Call set on")
            && words.ends_with("asked by monitor, approved by backup and oncall"),
        "{words}"
    );
}

#[tokio::test]
async fn starts_reloads_key_changes_and_erasures_are_in_the_trail() {
    let mut gate = Gate::with_policy(&Tools::start().await.config(""), ALLOW_ALL).await;
    gate.send("monitor", Tools::request("a", 1)).await;
    gate.write("policy.cedar", "not a policy");
    gate.signal(Signal::HUP);
    eventually("it has failed", async || gate.read("log").contains("nothing was reloaded")).await;
    gate.write("policy.cedar", &needing("sre"));
    gate.reload().await;
    let keys = gate.operate(&["keys", "rotate", "-o", "json"]).await.json();
    gate.operate(&["keys", "revoke", keys[0]["id"].as_str().unwrap()]).await;
    gate.operate(&["erase", "monitor", "--yes"]).await;
    gate.restart().await;

    let mut records = lines(&gate, &[]).await;
    records.retain(|record| record["taskId"].is_null() || record["kind"] == "erasure");
    let kinds = Vec::from_iter(records.iter().map(|record| record["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["start", "reload", "reload", "keys", "keys", "erasure", "start"]);
    let detail = |place: usize, name: &str| &records[place]["details"][name];
    assert_eq!([detail(1, "failed"), detail(4, "revoked")], [&json!(true), &keys[0]["id"]]);
    assert!(
        detail(0, "policy") != detail(2, "policy") && detail(2, "policy") == detail(6, "policy")
    );
    assert!(detail(3, "made").as_array().unwrap().contains(&keys[0]["id"]));
    assert_eq!(gate.operate(&["audit", "verify"]).await.code, 0);
}

#[tokio::test]
async fn observers_and_a_requests_approvers_fetch_its_receipt_and_check_it_offline() {
    let read = "[skills.get]\nmcp = 'kv'\ntool = 'get'\nread_only = true";
    let gate = Gate::with_policy(&Tools::start().await.config(read), &needing("sre")).await;
    gate.edit_config("scopes = [\"skill:*\"]\ngroups = []", "scopes = [\"observe\"]");
    gate.reload().await;
    let task =
        gate.ask(json!({ "skill": "kv.set", "input": { "key": "a", "value": "mine" } })).await;
    let get = async |who, id: &str| gate.command(who, &["receipt", "get", id], "").await;
    assert!(get("oncall", &task.id).await.stderr.contains("gets one when it ends"));
    gate.approve_and_wait(&task).await;
    let verify = async |text: &str| {
        gate.write("receipt.json", text);
        gate.operate(&["receipt", "verify", "receipt.json", "--jwks", "receipt.json"]).await
    };
    for reader in ["assistant", "oncall", "backup"] {
        let fetched = get(reader, &task.id).await;
        assert_eq!(fetched.json()["keys"], gate.keys().await.parse::<Value>().unwrap()["keys"]);
        let verified = verify(&fetched.stdout).await;
        assert!(
            verified.stdout.contains("oncall approved") && verified.stderr.is_empty(),
            "{}",
            verified.stderr
        );
        for (from, to, artifact) in [("mine", "ours", "plan"), ("\"stored\"", "\"kept\"", "result")]
        {
            let altered = verify(&fetched.stdout.replace(from, to)).await;
            assert!(altered.code == 1 && altered.stderr.contains(artifact), "{}", altered.stderr);
        }
    }
    // The requester reads its task instead. Another of its person's identities has no right to it.
    assert!(get("monitor", &task.id).await.stderr.contains("scope"));
    for outsider in ["clerk", "stranger"] {
        assert!(get(outsider, &task.id).await.stderr.contains("no such task"));
    }

    let read = gate.ask(json!({ "skill": "get", "input": { "key": "a" } })).await;
    gate.approve_and_wait(&read).await;
    let fetched = get("assistant", &read.id).await.stdout;
    let verified = verify(&fetched).await;
    assert!(
        !fetched.contains("mine") && verified.stderr.contains("\"result\" is not in this file")
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs real parts"]
async fn the_commands_that_read_the_whole_trail_draw_a_bar_only_on_a_terminal() {
    let mut gate = Gate::with_policy(&Tools::start().await.config(""), ALLOW_ALL).await;
    gate.send("monitor", Tools::request("a", 1)).await;
    gate.terminate().await.wait().await.unwrap();
    for (command, doing) in
        [("report", "Reading"), ("policy replay", "Replaying"), ("audit verify", "Verifying")]
    {
        let mut terminal = Command::new("script");
        terminal.args(["-qec", &format!("{PROGRAM} {command}"), "/dev/null"]).env("TERM", "xterm");
        let drawn = crate::support::run(terminal.current_dir(&gate.folder), "").await.stdout;
        assert!(drawn.contains(doing) && drawn.contains('%'), "{drawn}");
        assert_eq!(gate.operate(&Vec::from_iter(command.split(' '))).await.stderr, "");
    }
}
