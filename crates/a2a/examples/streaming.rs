//! Streams an artifact word by word, within the caller's budget.
//!
//! Try: `countersign send -a 127.0.0.1:8080 --stream --budget 3 "one two three four"`

use std::time::Duration;

use countersign_a2a::{Agent, HandlerError, Outcome, Server, Sqlite, Turn};

async fn shout(turn: Turn) -> Result<Outcome, HandlerError> {
    turn.progress("Taking a deep breath").await?;
    for word in turn.text().split_whitespace() {
        // Each `?` ends the turn once the task is canceled, or is past its budget or deadline.
        turn.spend(1).await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        turn.chunk(format!("{} ", word.to_uppercase())).await?;
    }
    turn.last_chunk("!").await?;
    Ok(Outcome::done())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::new("shout", "Repeats your words, loudly", shout);
    Ok(Server::new(agent, Sqlite::open("streaming.db")?).serve("127.0.0.1:8080").await?)
}
