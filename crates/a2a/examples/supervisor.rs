//! A supervising agent for a Countersign gate. It approves a rollback on strong evidence.
//!
//! Usage: `supervisor ADDR DB_FILE`

use std::env;

use countersign_a2a::{Agent, Artifact, HandlerError, Outcome, Part, Server, Sqlite, Turn};
use serde_json::{Value, json};

const REVIEW: &str = "application/vnd.countersign.review.v1+json";

/// Reviews one request. Its `plan` holds what the gate read for itself. Its `claims` come from the
/// requester and are unverified, so check them if you can.
async fn review(turn: Turn) -> Result<Outcome, HandlerError> {
    let asked: Value = turn.input()?;
    let rate = asked["claims"]["evidence"]["errorRate"].as_f64();
    let (decision, reason) = match rate.filter(|_| asked["plan"]["skill"] == "deploy.rollback") {
        None => ("escalate", "I judge only rollbacks that come with an error rate".into()),
        Some(rate) if rate < 0.05 => ("deny", format!("An error rate of {rate} is no outage")),
        Some(rate) => ("approve", format!("{:.0}% of requests fail", rate * 100.0)),
    };
    let review = json!({ "decision": decision, "digest": asked["digest"], "reason": reason });
    Ok(Outcome::complete(Artifact::new("review", [Part::data(review).with_media_type(REVIEW)])))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, file] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: supervisor ADDR DB_FILE".into());
    };
    let agent = Agent::new("supervisor", "Reviews rollback plans", review).output_modes([REVIEW]);
    let server = Server::new(agent, Sqlite::open(file)?).bind(address).await?;
    println!("{}", server.url());
    std::future::pending().await
}
