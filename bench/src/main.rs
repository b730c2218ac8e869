//! The benchmark. `bench/run` builds and runs it, and `docs/performance.md` gives its method.

mod error;
mod gate;
mod history;
mod load;
mod mcp;
mod postgres;
mod records;
mod report;
mod restate;
mod scale;
mod server;
mod stand_ins;
mod streams;
mod throughput;
mod wire;

use crate::error::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTS: [&str; 12] = [
    "tasks", "get", "streams", "overload", "postgres", "gate", "restate", "mcp", "waiting",
    "history", "records", "scale",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let named: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = named.iter().find(|name| !PARTS.contains(&name.as_str())) {
        return Err(format!("there is no part {unknown:?}; they are {PARTS:?}").into());
    }
    println!("| Measure | Ours | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|");
    for part in
        PARTS.into_iter().filter(|part| named.is_empty() || named.iter().any(|name| name == part))
    {
        match part {
            "tasks" => throughput::tasks().await?,
            "get" => throughput::get().await?,
            "streams" => streams::all().await?,
            "overload" => throughput::overload().await?,
            "postgres" => postgres::all().await?,
            "gate" => gate::overhead().await?,
            "restate" => restate::calls().await?,
            "mcp" => mcp::reads().await?,
            "waiting" => gate::waiting().await?,
            "history" => history::pages().await?,
            "records" => records::all().await?,
            _ => scale::all().await?,
        }
    }
    Ok(())
}
