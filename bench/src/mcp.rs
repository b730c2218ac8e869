//! Audited reads at `/mcp/NAME`, beside `mcp-proxy` in front of the same stdio server.

use std::path::Path;

use countersign_campaign::free_port;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::error::Result;
use crate::gate;
use crate::load::{self, ROUNDS};
use crate::report::{Goal, median, row};
use crate::server::{Server, folder, part};
use crate::wire::{Connection, Target};

const CLIENTS: usize = 16;
const CALLS: usize = 1000;
const CHANGES: usize = 100;
const REVISION: &str = "2025-11-25";

/// A running gate or proxy, and the path of its MCP endpoint.
struct Endpoint {
    _server: Server,
    target: Target,
    path: &'static str,
}

impl Endpoint {
    async fn gate(tools: usize) -> Result<Self> {
        let command = ["node".into(), part("js/many-tools.js")?, tools.to_string()];
        let backend = format!(
            "mcp.tools = {{ command = {command:?}, expose = true, read_only = ['read_*'] }}"
        );
        let policy = "permit (principal, action in Action::\"tools\", resource);";
        let (_server, target) = gate::start_with(&backend, policy).await?;
        Ok(Self { _server, target, path: "/mcp/tools" })
    }

    async fn proxy() -> Result<Self> {
        let (proxy, tools) = (part("js/node_modules/.bin/mcp-proxy")?, part("js/many-tools.js")?);
        let port = free_port().to_string();
        let arguments = ["--host", "127.0.0.1", "--port", &port, "--", "node", &tools, "10"];
        let address = format!("127.0.0.1:{port}");
        let server = Server::run(Path::new(&proxy), &arguments, address, folder()?).await?;
        Ok(Self { target: Target::from(&server), _server: server, path: "/mcp" })
    }

    /// Posts a message, and returns the answer that comes as JSON or as the one event of a stream.
    async fn post(&self, connection: &mut Connection, mut message: Value) -> Result<Value> {
        message["jsonrpc"] = "2.0".into();
        let response = connection.post(self.path, message.to_string().into()).await?;
        if let Some(session) = response.headers().get("mcp-session-id") {
            connection.headers.insert("mcp-session-id", session.clone());
        }
        let body = response.into_body().collect().await?.to_bytes();
        let mut lines =
            str::from_utf8(&body)?.lines().map(|line| line.trim_start_matches("data: "));
        Ok(lines
            .rfind(|line| line.starts_with('{'))
            .map_or(Ok(Value::Null), serde_json::from_str)?)
    }

    /// Calls a tool, in a session of the connection's own, and checks its answer.
    async fn call(&self, connection: &mut Connection, tool: &str) -> Result {
        if connection.headers.is_empty() {
            connection.headers.insert("accept", "application/json, text/event-stream".parse()?);
            let client = json!({ "name": "bench", "version": "1" });
            let hello =
                json!({ "protocolVersion": REVISION, "capabilities": {}, "clientInfo": client });
            self.post(connection, json!({ "id": 0, "method": "initialize", "params": hello }))
                .await?;
            connection.headers.insert("mcp-protocol-version", REVISION.parse()?);
            self.post(connection, json!({ "method": "notifications/initialized" })).await?;
        }
        let (id, text) = (fastrand::u32(..), format!("hello {:016x}", fastrand::u64(..)));
        let params = json!({ "name": tool, "arguments": { "text": text } });
        let call = json!({ "id": id, "method": "tools/call", "params": params });
        match self.post(connection, call).await? {
            answer if answer["result"]["content"][0]["text"] == text => Ok(()),
            answer => Err(format!("a wrong answer: {answer}").into()),
        }
    }

    async fn rate(&self) -> Result<f64> {
        let read = async |connection: &mut Connection| self.call(connection, "read_0").await;
        Ok(load::round(&self.target, CLIENTS, read).await?.per_second)
    }

    async fn milliseconds(&self, tool: &str, times: usize) -> Result<f64> {
        let mut connection = Connection::open(&self.target).await?;
        Ok(load::time(times, async || self.call(&mut connection, tool).await).await? * 1e3)
    }
}

pub async fn reads() -> Result {
    let (few, many) = (Endpoint::gate(10).await?, Endpoint::gate(1000).await?);
    let proxy = Endpoint::proxy().await?;
    // The first round is not counted, since Node.js compiles as it runs.
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        rounds.push([
            few.rate().await?,
            proxy.rate().await?,
            many.rate().await?,
            few.milliseconds("read_0", CALLS).await?,
            proxy.milliseconds("read_0", CALLS).await?,
            many.milliseconds("read_0", CALLS).await?,
            few.milliseconds("write", CHANGES).await?,
            many.milliseconds("write", CHANGES).await?,
        ]);
    }
    let [rate, proxys_rate, manys_rate, read, proxys_read, manys_read, change, manys_change] =
        std::array::from_fn(|place| median(&rounds[1..], |round| round[place]));
    for (measure, ours, against, goal) in [
        (
            "Audited MCP reads a second at 16 clients, against mcp-proxy",
            rate,
            proxys_rate,
            Goal::AtLeast(2.0),
        ),
        (
            "Median ms of one, at one client, against mcp-proxy",
            read,
            proxys_read,
            Goal::AtMost(1.0),
        ),
        ("The same with 1,000 tools, against 10", manys_read, read, Goal::AtMost(1.5)),
        (
            "µs a read at 16 clients with 1,000 tools, against 10",
            1e6 / manys_rate,
            1e6 / rate,
            Goal::AtMost(1.5),
        ),
        (
            "Median ms of an allowed change with 1,000 tools, against 10",
            manys_change,
            change,
            Goal::AtMost(1.5),
        ),
    ] {
        row(measure, ours, against, goal);
    }
    Ok(())
}
