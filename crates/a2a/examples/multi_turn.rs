//! Takes typed input, asks a question, and returns typed output. Stop it between the turns, and
//! the task is still there when it comes back.
//!
//! Try: `countersign send -a 127.0.0.1:8080 --data '{"guests": 4}'`, then answer with `--task-id`.

use countersign_a2a::{Agent, HandlerError, Outcome, Server, Sqlite, Turn};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Party {
    guests: u8,
}

#[derive(Serialize)]
struct Booking {
    guests: u8,
    name: String,
}

async fn book(turn: Turn) -> Result<Outcome, HandlerError> {
    Ok(match turn.saved::<Party>()? {
        // Input that is not a `Party` pauses the task and says what is wrong.
        None => Outcome::need_input("Under what name?", turn.input::<Party>()?),
        Some(Party { guests }) => Outcome::complete_with(Booking { guests, name: turn.text() }),
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::new("tables", "Books a table", book);
    Ok(Server::new(agent, Sqlite::open("multi_turn.db")?).serve("127.0.0.1:8080").await?)
}
