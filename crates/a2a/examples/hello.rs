//! A durable agent in a few lines.

use countersign_a2a::{Agent, Outcome, Server, Sqlite, Turn};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::new("hello", "Greets you", |turn: Turn| async move {
        Ok(Outcome::complete(format!("Hello, {}", turn.text())))
    });
    Ok(Server::new(agent, Sqlite::open("tasks.db")?).serve("127.0.0.1:8080").await?)
}
