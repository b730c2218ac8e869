//! A refund that waits for a manager, across restarts, and is paid at most once.
//!
//! Set `CLERK_TOKEN` and `MANAGER_TOKEN`, then try:
//!
//! ```text
//! countersign send -a 127.0.0.1:8080 --bearer $CLERK_TOKEN --data '{"cents": 500}'
//! curl -X POST -H "Authorization: Bearer $MANAGER_TOKEN" 127.0.0.1:8080/approve/TASK_ID
//! ```

use std::env;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use countersign_a2a::{
    Agent, Error, Handle, HandlerError, Identity, Outcome, Server, Sqlite, Turn, Wake,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Refund {
    cents: u32,
}

async fn refund(turn: Turn) -> Result<Outcome, HandlerError> {
    Ok(match (turn.wake(), turn.saved::<Refund>()?) {
        (Wake::Signal(manager), Some(Refund { cents })) if manager != turn.owner() => {
            let receipt = turn.once("pay", || async move { format!("Paid {cents} cents") }).await?;
            Outcome::complete(receipt)
        }
        (Wake::Message, _) => Outcome::need_auth("A manager must agree", turn.input::<Refund>()?)
            .expires_in(Duration::from_secs(3600)),
        _ => Outcome::reject("No other person agreed in time"),
    })
}

async fn approve(
    State(agent): State<Handle>,
    Path(task): Path<String>,
    request: Parts,
) -> Result<(), (StatusCode, String)> {
    let approval = async {
        let manager = agent.authenticate(&request).await?;
        manager.require_scope("approve")?;
        agent.signal(&task, manager.name()).await
    };
    approval.await.map_err(|error: Error| {
        (StatusCode::from_u16(error.kind().http_status()).unwrap_or_default(), error.to_string())
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let token = |name| env::var(name).map_err(|_| format!("set {name}"));
    let server = Server::new(
        Agent::new("refunds", "Pays a refund once a manager agrees", refund),
        Sqlite::open("approval.db")?,
    )
    .bearer(token("CLERK_TOKEN")?, Identity::new("clerk"))
    .bearer(token("MANAGER_TOKEN")?, Identity::new("manager").with_scopes(["approve"]))
    .routes(|agent| Router::new().route("/approve/{task}", post(approve)).with_state(agent));
    Ok(server.serve("127.0.0.1:8080").await?)
}
