//! The console's history as the store grows, on both databases.

use std::cell::Cell;

use countersign_campaign::Postgres;
use serde_json::json;

use crate::error::Result;
use crate::report::{Goal, quantile, row};
use crate::server::Server;
use crate::wire::{Connection, Target, message};
use crate::{gate, load, stand_ins};

pub const SIZES: [usize; 2] = [5_000, 50_000];
const ROUNDS: usize = 5;
const LOADS: usize = 200;
/// One request in fifty is denied, and only those concern the approver. One for 0 would wait.
const POLICY: &str = r#"permit (principal, action, resource);
    @approval("sre") permit (principal, action, resource) when { context.input.n <= 0 };
    forbid (principal, action, resource) when { context.input.n < 0 };"#;

/// Each page's name, its reader, its query, and how many rows it has at either size.
const PAGES: [(&str, &str, &str, usize); 5] = [
    ("filters that most match", "observer", "skill=act&outcome=completed&q=routine&days=1", 50),
    ("an outcome of 2%", "observer", "outcome=policy-denied&requester=caller", 50),
    ("an approver who may see 2%", "approver", "skill=act", 50),
    ("a word of one old request", "observer", "q=routine+ticket7", 1),
    ("two filters that never meet", "observer", "outcome=completed&q=denied", 0),
];

pub async fn pages() -> Result {
    on("SQLite", ["", ""].map(String::from)).await?;
    let databases = [Postgres::start().await?, Postgres::start().await?];
    on("PostgreSQL", databases.each_ref().map(|one| format!("store.url = '{}'", one.url()))).await
}

/// Measures a gate of each size. They take turns, so that noise falls on both.
async fn on(name: &str, [few, many]: [String; 2]) -> Result {
    let gates = [filled(&few, SIZES[0]).await?, filled(&many, SIZES[1]).await?];
    for (page, reader, query, rows) in PAGES {
        let path = format!("/console/history?{query}");
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((_, target), times) in gates.iter().zip(&mut times) {
                let mut browser = sign_in(target, reader).await?;
                while browser.get(&path).await?.contains("still being built") {}
                let load = async || match browser.get(&path).await?.matches("<li>").count() {
                    count if count == rows => Ok(()),
                    count => Err(format!("the page of {page} has {count} rows").into()),
                };
                times.push(load::time(LOADS, load).await? * 1e3);
            }
        }
        let [small, large] = times.map(|times| quantile(times, 0.5));
        let measure = format!("ms for a history page on {name}, 50,000 against 5,000: {page}");
        row(&measure, large, small, Goal::AtMost(2.0));
    }
    Ok(())
}

/// A gate with this many ended requests. `store` has the lines of its config for that.
pub async fn filled(store: &str, size: usize) -> Result<(Server, Target)> {
    let config = format!(
        "mcp.tools.url = 'http://{}/'
         skills.act = {{ mcp = 'tools', tool = 'act' }}
         identities.observer = {{ token.file = 'observer', scopes = ['observe'] }}
         identities.approver = {{ token.file = 'approver', scopes = ['approve'], groups = ['sre'] }}
         {store}",
        stand_ins::tools().await?
    );
    let ((server, target), sent) = (gate::start_with(&config, POLICY).await?, Cell::new(0_i64));
    load::fill(&target, size, async |connection| {
        let number = sent.replace(sent.get() + 1) + 1;
        let n = if number % 50 == 0 { -number } else { number };
        let data = json!({ "input": { "n": n }, "reason": format!("Routine, ticket{number}") });
        connection.rpc("SendMessage", message(json!({ "data": data }))).await.map(drop)
    })
    .await?;
    Ok((server, target))
}

async fn sign_in(gate: &Target, reader: &str) -> Result<Connection> {
    let mut browser = Connection::open(&Target { token: None, ..gate.clone() }).await?;
    browser.headers.insert("content-type", "application/x-www-form-urlencoded".parse()?);
    let form = format!("token=the-token-of-{reader}");
    let signed_in = browser.post("/console/login", form.into()).await?;
    let cookie = signed_in.headers().get("set-cookie").ok_or("the sign-in failed")?.to_str()?;
    browser.headers.insert("cookie", cookie.split(';').next().unwrap_or_default().parse()?);
    Ok(browser)
}
