//! The MCP server. It speaks lines of JSON-RPC to the gate's own client, and records each call as
//! it leaves the gate and each effect as it lands.

use std::sync::Arc;

use countersign_gate::settings::Transport;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;

use crate::dice::Kind;
use crate::history::{Call, Look, ProcessId};
use crate::trace::About;
use crate::wire::{Wait, Wire};
use crate::world::World;

pub fn transport(wire: Wire) -> Transport {
    Transport::InProcess(Arc::new(move || {
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(serve(wire.clone(), far));
        near
    }))
}

async fn serve(wire: Wire, stream: DuplexStream) -> std::io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut lines = BufReader::new(reader).lines();
    // `None` breaks the connection.
    let (replies, mut queued) = mpsc::unbounded_channel::<Option<String>>();
    loop {
        tokio::select! {
            biased;
            line = lines.next_line() => match line? {
                Some(line) => receive(&wire, serde_json::from_str(&line)?, replies.clone()),
                None => return Ok(()),
            },
            reply = queued.recv() => match reply.flatten() {
                Some(line) => writer.write_all(line.as_bytes()).await?,
                None => return Ok(()),
            },
        }
    }
}

fn receive(wire: &Wire, request: Value, replies: mpsc::UnboundedSender<Option<String>>) {
    if request["id"].is_null() {
        return;
    }
    let (world, by, params) = (wire.world.clone(), wire.process, &request["params"]);
    let number = params["arguments"]["request"].as_u64().map(|number| number as usize);
    let about = number.map_or(About::Upkeep, About::Request);
    let wait = match (params["name"].as_str(), number) {
        (Some(tool @ ("change" | "set")), Some(number)) => {
            world.note(about.clone(), format_args!("process {by} makes the call"));
            let (at, place, arguments) = (world.now(), world.place(), params["arguments"].clone());
            let call = Call { by, at, place, tool: tool.into(), arguments };
            world.history.lock().requests[number].calls.push(call);
            Wait::new(Kind::Call, "the call", about)
        }
        _ => Wait::new(Kind::Question, "a question to the tools", about),
    };
    let wire = wire.clone();
    tokio::spawn(async move {
        let copies = 1 + usize::from(wire.repeats(&wait));
        let is_look = request["params"]["name"] == "look";
        let arrive = move || {
            let term = world.tables.lock().term(by);
            (answer(&world, by, &request), world.place(), term)
        };
        match wire.carry(wait, arrive).await {
            Some((reply, place, term)) => {
                if let Some(number) = number.filter(|_| is_look) {
                    let load =
                        reply["result"]["structuredContent"]["load"].as_u64().unwrap_or_default();
                    let look = Look { by, place, term, load, answered: wire.world.now() };
                    wire.world.history.lock().requests[number].looks.push(look);
                }
                let _ = replies.send(Some(format!("{reply}\n").repeat(copies)));
            }
            None if wire.world.one_in(3) => _ = replies.send(None),
            None => {}
        }
    });
}

fn answer(world: &World, by: ProcessId, request: &Value) -> Value {
    let result = match request["method"].as_str().unwrap_or_default() {
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "tools", "version": "1" },
        }),
        "ping" => json!({}),
        "tools/list" => {
            let properties =
                json!({ "target": { "type": "string" }, "request": { "type": "integer" } });
            let schema =
                json!({ "type": "object", "properties": properties, "required": ["target"] });
            let tool = |name| json!({ "name": name, "inputSchema": schema });
            let tools = ["change", "set", "look", "find"].map(tool);
            json!({ "tools": tools })
        }
        "tools/call" => {
            let result = use_tool(world, by, &request["params"]);
            let text = json!({ "type": "text", "text": result.to_string() });
            json!({ "content": [text], "structuredContent": result })
        }
        _ => {
            let error = json!({ "code": -32601, "message": "there is no such method" });
            return json!({ "jsonrpc": "2.0", "id": request["id"], "error": error });
        }
    };
    json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
}

fn use_tool(world: &World, by: ProcessId, params: &Value) -> Value {
    let number = params["arguments"]["request"].as_u64().unwrap_or_default() as usize;
    let mut history = world.history.lock();
    let request = &mut history.requests[number];
    match params["name"].as_str().unwrap_or_default() {
        "look" => {
            let load = world.loads.lock().get(&request.target).copied().unwrap_or_default();
            world.note(About::Request(number), format_args!("process {by} reads the load {load}"));
            json!({ "load": load })
        }
        "find" => {
            request.was_found = request.effects > 0;
            json!({ "done": request.was_found })
        }
        _ => {
            world.note(
                About::Request(number),
                format_args!("the call of process {by} takes effect"),
            );
            request.effects += 1;
            json!({ "changed": true })
        }
    }
}
