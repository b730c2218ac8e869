//! `echo ADDR DB_FILE` completes each task with its input as one artifact.

use countersign_a2a::{Agent, Artifact, Outcome, Server, Sqlite, Turn};

// Optional: a task takes less time than with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, database] = &arguments[..] else { return Err("usage: echo ADDR DB_FILE".into()) };
    let agent = Agent::new("echo", "Returns what it is sent", |turn: Turn| async move {
        Ok(Outcome::complete(Artifact::new("echo", turn.message().parts.clone())))
    });
    let agent = agent.input_modes(["*/*"]).output_modes(["*/*"]);
    Ok(Server::new(agent, Sqlite::open(database)?).serve(address).await?)
}
