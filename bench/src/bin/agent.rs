//! `agent ADDR STORE [ISSUER]` is the `echo` agent, on the same defaults, with the commands that
//! the other measurements need.
//!
//! `hang` runs until it is canceled, `chunks N` streams that many, and `appends N` times each of
//! that many commits. STORE is a SQLite file or a PostgreSQL URL, and ISSUER turns on JWT checks.

use std::time::Instant;

use countersign_a2a::{
    Agent, Artifact, HandlerError, MasterKey, Oidc, Outcome, Part, Postgres, Server, Sqlite, Turn,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn handle(turn: Turn) -> Result<Outcome, HandlerError> {
    let text = turn.text();
    match text.split_once(' ').unwrap_or((&text, "")) {
        ("hang", _) => turn.stopped().await,
        ("chunks", count) => {
            for number in 0..count.parse::<usize>()? {
                turn.chunk(Artifact::new("echo", [Part::text(number.to_string())])).await?;
            }
        }
        ("appends", count) => {
            let mut seconds = Vec::new();
            for number in 0..count.parse::<usize>()? {
                let began = Instant::now();
                turn.chunk(Artifact::new("echo", [Part::text(number.to_string())])).await?;
                // `spend` returns only once everything before it is on disk.
                turn.spend(0).await?;
                seconds.push(began.elapsed().as_secs_f64());
            }
            return Ok(Outcome::complete_with(seconds));
        }
        _ => return Ok(Outcome::complete(Artifact::new("echo", turn.message().parts.clone()))),
    }
    Ok(Outcome::done())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, store, issuer @ ..] = &arguments[..] else {
        return Err("usage: agent ADDR STORE [ISSUER]".into());
    };
    let agent = Agent::new("agent", "Returns what it is sent", handle);
    let mut server = if store.starts_with("postgres://") {
        // Replicas must have the same one.
        let key: MasterKey = format!("{}=", "A".repeat(43)).parse()?;
        Server::new(agent, Postgres::connect(store, key).await?)
    } else {
        Server::new(agent, Sqlite::open(store)?)
    };
    for issuer in issuer {
        server = server.oidc(Oidc::new(issuer, "bench")?);
    }
    Ok(server.serve(address).await?)
}
