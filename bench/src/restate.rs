//! Allowed gate calls beside Restate's durable calls. Both go to a Node handler that does nothing,
//! on the load's core, and both have an idempotency key.

use std::path::Path;
use std::time::Duration;

use countersign_campaign::free_port;
use serde_json::json;

use crate::error::Result;
use crate::gate;
use crate::load::{self, CONNECTIONS, ROUNDS};
use crate::report::{Goal, median, row};
use crate::server::{Server, folder, part};
use crate::wire::{Connection, Target};

/// Starts Restate on its defaults, on loopback alone, and has it find the service at `handler`.
async fn start(handler: &Server) -> Result<Server> {
    let [ingress, admin, own] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let arguments = [
        "DO_NOT_TRACK=1",
        "RESTATE_DISABLE_TELEMETRY=true",
        "RESTATE_BIND_IP=127.0.0.1",
        "RESTATE_LISTEN_MODE=tcp",
        "RESTATE_LOG_FILTER=error",
        &format!("RESTATE_BIND_ADDRESS={own}"),
        &format!("RESTATE_ADVERTISED_ADDRESS=http://{own}"),
        &format!("RESTATE_ADMIN__BIND_ADDRESS={admin}"),
        &format!("RESTATE_INGRESS__BIND_ADDRESS={ingress}"),
        &part("restate/node_modules/@restatedev/restate-server-linux-x64/bin/restate-server")?,
    ];
    let server = Server::run(Path::new("env"), &arguments, ingress.clone(), folder()?).await?;
    let (target, service) = (Target::from(&server), format!("http://{}", handler.address));
    let register = async || {
        let mut admin =
            Connection::open(&Target { address: admin.clone(), ..target.clone() }).await?;
        admin.post("/deployments", json!({ "uri": service }).to_string().into()).await?;
        call(&mut Connection::open(&target).await?).await
    };
    for _ in 0..100 {
        if register().await.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(server)
}

async fn call(connection: &mut Connection) -> Result {
    connection.headers.insert("idempotency-key", fastrand::u64(..).into());
    let input = json!({ "n": fastrand::u32(..) });
    match connection.bytes("/idle/act", input.to_string().into()).await? {
        answer if answer == r#""done""# => Ok(()),
        answer => Err(format!("a wrong answer: {answer:?}").into()),
    }
}

/// The rate of a second round, after one that has warmed the server and Node up.
async fn rate(target: &Target, call: impl AsyncFn(&mut Connection) -> Result) -> Result<f64> {
    load::round(target, CONNECTIONS, &call).await?;
    Ok(load::round(target, CONNECTIONS, &call).await?.per_second)
}

pub async fn calls() -> Result {
    let script = part("js/idle.js")?;
    let [tools, service] =
        ["mcp", "restate"].map(|kind| Server::printing("1", &["node", &script, kind]));
    let (tools, service) = (tools?, service?);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ours = {
            let policy = "permit (principal, action, resource);";
            let (_server, target) = gate::start(&tools.address, policy).await?;
            rate(&target, async |one| gate::ask(one, "TASK_STATE_COMPLETED").await).await?
        };
        let restate = start(&service).await?;
        rounds.push((ours, rate(&Target::from(&restate), call).await?));
    }
    row(
        "Allowed gate calls/s, against Restate's durable calls",
        median(&rounds, |(ours, _)| *ours),
        median(&rounds, |(_, theirs)| *theirs),
        Goal::AtLeast(2.0),
    );
    Ok(())
}
