//! `countersign mcp --server`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::{call, text};
use crate::support::{Gate, PROGRAM, Workshop, eventually, with_timeout};

#[tokio::test]
async fn the_relay_starts_before_the_gate_tells_of_it_and_passes_on_a_cancel() {
    let shop = Workshop::start().await;
    let mut gate = Gate::configure(&shop.exposed(""));
    gate.pin_port().await;
    gate.kill().await;
    let mut relay = Command::new(PROGRAM);
    relay.args(["mcp", "--server", "shop", "-a", &gate.url, "--token-file", "monitor.token"]);
    relay.current_dir(&gate.folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut relay = relay.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut input = relay.stdin.take().unwrap();
    let mut output = BufReader::new(relay.stdout.take().unwrap()).lines();
    let mut send = async |id: Value, method: &str, params: Value| {
        let message = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        input.write_all(format!("{message}\r\n").as_bytes()).await.unwrap();
    };
    let mut next = async || -> Value {
        serde_json::from_str(&with_timeout(output.next_line()).await.unwrap().unwrap()).unwrap()
    };

    send(1.into(), "initialize", json!({ "protocolVersion": "2025-06-18" })).await;
    assert_eq!(next().await["result"]["protocolVersion"], "2025-06-18");
    send(2.into(), "tools/call", call("look", json!({}))).await;
    assert_eq!(next().await["result"]["isError"], true);

    gate.restart().await;
    assert_eq!(next().await["method"], "notifications/tools/list_changed");
    send(3.into(), "tools/call", call("write", json!({}))).await;
    let task_id = gate.waiting_request().await;
    send(Value::Null, "notifications/cancelled", json!({ "requestId": 3 })).await;
    eventually("it is withdrawn", async || {
        let task = gate.client("monitor").await.get_task(&task_id).await.unwrap();
        task.status.state.is_terminal()
    })
    .await;
    send(4.into(), "tools/call", call("look", json!({}))).await;
    assert_eq!((text(&next().await["result"]), shop.calls()), ("done", 1));
}
