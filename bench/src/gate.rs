//! The gate itself, in front of an MCP server that does nothing.

use std::path::PathBuf;

use countersign_campaign::free_port;
use serde_json::json;

use crate::error::Result;
use crate::load::{self, ROUNDS};
use crate::report::{Goal, median, row};
use crate::server::{Server, folder};
use crate::stand_ins;
use crate::wire::{Binding, Connection, Target, message};

const CALLS: usize = 100;
const WAITING: usize = 100_000;

pub fn program() -> Result<PathBuf> {
    Ok(std::path::absolute("target/release/countersign")?)
}

/// Starts a gate with one skill, on the MCP server at this address.
pub async fn start(tools: &str, policy: &str) -> Result<(Server, Target)> {
    let backend = format!(
        "mcp.tools.url = 'http://{tools}/'
         skills.act = {{ mcp = 'tools', tool = 'act' }}"
    );
    start_with(&backend, policy).await
}

/// Starts a gate with these lines in its config. Only its limits for each caller differ from the
/// defaults. The files `observer` and `approver` have tokens for more identities.
pub async fn start_with(backend: &str, policy: &str) -> Result<(Server, Target)> {
    let folder = folder()?;
    let address = format!("127.0.0.1:{}", free_port());
    let config = format!(
        "agent = {{ name = 'gate', description = 'Under load', listen = '{address}' }}
         identities.caller = {{ token = {{ file = 'token' }}, scopes = ['skill:*'] }}
         {backend}
         policy.file = 'policy.cedar'
         limits = {{ max_requests_per_second = 1000000, max_open_tasks = 1000000 }}"
    );
    for (name, text) in
        [("countersign.toml", &*config), ("policy.cedar", policy), ("token", "the-callers-token")]
    {
        std::fs::write(folder.path().join(name), text)?;
    }
    for reader in ["observer", "approver"] {
        std::fs::write(folder.path().join(reader), format!("the-token-of-{reader}"))?;
    }
    let server = Server::run(&program()?, &["serve"], address, folder).await?;
    let target = Target { token: Some("the-callers-token".into()), ..Target::from(&server) };
    Ok((server, target))
}

pub async fn ask(connection: &mut Connection, expected: &str) -> Result {
    let sent = connection
        .rpc("SendMessage", message(json!({ "data": { "input": { "n": fastrand::u32(..) } } })))
        .await?;
    if sent["task"]["status"]["state"] == expected {
        Ok(())
    } else {
        Err(format!("a wrong answer: {sent}").into())
    }
}

pub async fn overhead() -> Result {
    let tools = stand_ins::tools().await?;
    let (_server, gate) = start(&tools, "permit (principal, action, resource);").await?;
    let mut gate = Connection::open(&gate).await?;
    let tools = Target { address: tools, binding: Binding::JsonRpc, token: None };
    let mut direct = Connection::open(&tools).await?;
    let folder = folder()?;
    let db = rusqlite::Connection::open(folder.path().join("rows.db"))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (n)",
    )?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let gated =
            load::time(CALLS, async || ask(&mut gate, "TASK_STATE_COMPLETED").await).await?;
        let bare = load::time(CALLS, async || {
            direct.rpc("tools/call", json!({ "name": "act" })).await.map(drop)
        })
        .await?;
        let commit =
            load::time(CALLS, async || Ok(db.execute_batch("INSERT INTO rows VALUES (1)")?))
                .await?;
        rounds.push((gated - bare, commit));
    }
    let added = median(&rounds, |(added, _)| added * 1e3);
    let commit = median(&rounds, |(_, commit)| commit * 1e3);
    row(
        &format!(
            "ms that the gate adds to an allowed call, against 5 or ten commits of {commit:.2}"
        ),
        added,
        (commit * 10.0).max(5.0),
        Goal::AtMost(1.0),
    );
    Ok(())
}

pub async fn waiting() -> Result {
    let (server, gate) = start(
        &stand_ins::tools().await?,
        "@approval(\"sre\") permit (principal, action, resource);",
    )
    .await?;
    load::fill(&gate, WAITING, async |connection| {
        ask(connection, "TASK_STATE_AUTH_REQUIRED").await
    })
    .await?;
    row(
        "Peak MiB of a gate with 100,000 waiting for approval, against 100",
        server.kibibytes("VmHWM")? / 1024.0,
        100.0,
        Goal::AtMost(1.0),
    );
    Ok(())
}
