//! Serves a stand-in MCP server to a gate through `relay.sh`. A plan is bound to its server's
//! command or URL, so a stored plan cannot run against a server whose port changes.

use std::fs;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::support::Gate;

pub trait StandIn: Send + 'static {
    /// Each tool's name and required arguments. Stored plans are bound to these, so they must not
    /// change.
    const TOOLS: &[(&str, &[&str])];

    fn call(&mut self, tool: &str, arguments: &Value) -> Result<String, String>;
}

pub fn serve<T: StandIn>(gate: &Gate, name: &str, stand_in: Arc<Mutex<T>>) {
    let [requests, answers] = ["in", "out"].map(|end| gate.path(format!("{name}.{end}")));
    assert!(Command::new("mkfifo").args([&requests, &answers]).status().unwrap().success());
    thread::spawn(move || -> io::Result<()> {
        loop {
            let request: Value = serde_json::from_str(&fs::read_to_string(&requests)?)?;
            let answer = answer(&mut *stand_in.lock(), &request);
            fs::write(&answers, answer.map(|answer| format!("{answer}\n")).unwrap_or_default())?;
        }
    });
}

fn answer<T: StandIn>(stand_in: &mut T, request: &Value) -> Option<Value> {
    let (id, params) = (request.get("id")?, &request["params"]);
    let result = match request["method"].as_str()? {
        "initialize" => {
            json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "stand-in", "version": "1" },
            })
        }
        "tools/list" => json!({ "tools": T::TOOLS.iter().map(describe).collect::<Value>() }),
        "tools/call" => {
            let called = stand_in.call(params["name"].as_str()?, &params["arguments"]);
            let (Ok(text) | Err(text)) = &called;
            json!({ "isError": called.is_err(), "content": [{ "type": "text", "text": text }] })
        }
        _ => {
            let error = json!({ "code": -32601, "message": "there is no such method" });
            return Some(json!({ "jsonrpc": "2.0", "id": id, "error": error }));
        }
    };
    Some(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
}

fn describe((name, required): &(&str, &[&str])) -> Value {
    let properties: Map<_, _> =
        required.iter().map(|&argument| (argument.into(), json!({ "type": "string" }))).collect();
    json!({
        "name": name,
        "inputSchema": { "type": "object", "properties": properties, "required": required },
    })
}
