//! A real `clamd`, whose database is one signature of our own. The MCP server and the agent are
//! stand-ins.

use std::process::Stdio;

use countersign_protocol::TaskState::{Completed, Failed, Rejected};
use serde_json::json;
use tokio::net::UnixStream;
use tokio::process::Command;

use super::part;
use crate::fronted::puppet::Puppet;
use crate::fronted::{configure, ended, start_task};
use crate::support::{ALLOW_ALL, Gate, Tools, assert_completed, ending, eventually};

const MALWARE: &str = "countersign-test-malware";

#[tokio::test]
#[ignore = "needs real parts"]
async fn the_gate_and_the_client_stop_malware_and_the_gate_stops_what_cannot_be_scanned() {
    let tools = Tools::start().await;
    let mut gate = Gate::configure(&tools.config(
        "[skills.\"kv.get\"]\n\
         mcp = \"kv\"\n\
         tool = \"get\"\n\
         [policy]\n\
         file = \"policy.cedar\"\n\
         #scan",
    ));
    let socket = gate.path("clamd.sock").display().to_string();
    let signature: String = MALWARE.bytes().map(|byte| format!("{byte:02x}")).collect();
    gate.write("own.ndb", &format!("Test.Malware:0:*:{signature}\n"));
    gate.write(
        "clamd.conf",
        &format!(
            "Foreground yes\nLocalSocket {socket}\nDatabaseDirectory {}\n",
            gate.folder.path().display()
        ),
    );
    let mut clamd = Command::new(part("debian/usr/sbin/clamd"));
    let mut clamd = clamd
        .arg("-c")
        .arg(gate.path("clamd.conf"))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("clamd listens", async || UnixStream::connect(&socket).await.is_ok()).await;
    gate.write("policy.cedar", ALLOW_ALL);
    gate.restart().await;

    tools
        .values
        .lock()
        .extend([("bad".into(), MALWARE.into()), ("good".into(), "harmless".into())]);
    let get = |key| json!({ "skill": "kv.get", "input": { "key": key } });
    for (key, code) in [("good", 0), ("bad", 1)] {
        let ran = gate
            .command("monitor", &["send", "--data", &get(key).to_string(), "--clamd", &socket], "")
            .await;
        assert_eq!(
            (ran.code, ran.stderr.contains("holds malware"), ran.stdout.contains(MALWARE)),
            (code, code == 1, false),
            "{}",
            ran.stderr
        );
    }

    gate.edit_config("#scan", &format!("[artifacts]\nclamd = {socket:?}"));
    gate.restart().await;
    assert_completed(&gate.send("monitor", get("good")).await);
    let withheld = gate.send("monitor", get("bad")).await;
    assert_eq!(ending(&withheld), (Completed, "RESULT_WITHHELD", "yes"));
    assert!(
        withheld.status.text().contains("holds malware")
            && !json!(withheld).to_string().contains(MALWARE)
    );
    gate.receipt(&withheld).await;

    let puppet = Puppet::start().await;
    let mut fronting = configure(&puppet, &format!("[artifacts]\nclamd = {socket:?}"), ALLOW_ALL);
    fronting.restart().await;
    let task = start_task(&fronting, "Fetch it").await;
    puppet.message(1).await;
    puppet.chunk("split", json!([{ "text": MALWARE[..9] }, { "text": MALWARE[9..] }]), false);
    puppet.status("COMPLETED", json!(null));
    let task = ended(&fronting, &task).await;
    assert_eq!(ending(&task), (Completed, "RESULT_WITHHELD", "yes"));
    assert!(!json!(task).to_string().contains(&MALWARE[9..]));

    let is_refused = |task| matches!(ending(task), (Failed | Rejected, "PLAN_REFUSED", "no"));
    let infected = gate.send("monitor", Tools::request("a", MALWARE)).await;
    clamd.kill().await.unwrap();
    let unscanned = gate.send("monitor", Tools::request("a", 1)).await;
    assert!(is_refused(&infected) && is_refused(&unscanned) && tools.calls().is_empty());
}
