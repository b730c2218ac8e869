//! Requests a second. The servers that are compared take turns, a round each.

use std::cell::RefCell;

use serde_json::json;

use crate::error::Result;
use crate::load::{self, CONNECTIONS, ROUNDS, Round};
use crate::report::{Goal, chart, median, row};
use crate::server::{Server, part};
use crate::stand_ins;
use crate::wire::{Binding, Connection, Target};

pub async fn tasks() -> Result {
    let (issuer, token) = stand_ins::provider().await?;
    let servers = [
        ("echo", vec!["tasks.db"], Binding::JsonRpc, None),
        ("peers", vec![], Binding::JsonRpc, None),
        ("peers", vec!["tasks.db"], Binding::JsonRpc, None),
        ("echo", vec!["tasks.db"], Binding::Rest, None),
        ("echo", vec!["tasks.db"], Binding::Grpc, None),
        ("agent", vec!["tasks.db", &issuer], Binding::JsonRpc, Some(token)),
    ];
    let python = [&part("python-1.3/bin/python")?, "real-parts/python/peer_1_3.py", "agent"];
    let javascript = ["node", &part("js/peer-1.3.js")?, "agent"];
    let mut rounds: [Vec<(Round, f64)>; 6] = Default::default();
    let mut scripted = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (command, rates) in [python, javascript].iter().zip(&mut scripted) {
            let server = Server::printing("0", command)?;
            let target = Target { binding: Binding::Rpc, ..Target::from(&server) };
            load::echoes(&target).await?;
            // The first round has only warmed its compiler up.
            rates.push(load::echoes(&target).await?.per_second);
        }
        for ((program, arguments, binding, token), rounds) in servers.iter().zip(&mut rounds) {
            let server = Server::start(program, arguments).await?;
            let target =
                Target { binding: *binding, token: token.clone(), ..Target::from(&server) };
            let round = load::echoes(&target).await?;
            let cpu = server.cpu_seconds()? / round.answered as f64;
            rounds.push((round, cpu));
        }
    }
    let [ours, official, durable, rest, grpc, jwt] =
        rounds.each_ref().map(|rounds| median(rounds, |(round, _)| round.per_second));
    row("Tasks/s, against the official SDK in memory", ours, official, Goal::AtLeast(1.0));
    let [python, javascript] = scripted.map(|rates| median(&rates, |rate| *rate));
    row("Tasks/s, against the official JavaScript SDK in memory", ours, javascript, Goal::None);
    row("Tasks/s, against the official Python SDK in memory", ours, python, Goal::None);
    row("Tasks/s, against `a2a-protocol-server` on SQLite", ours, durable, Goal::AtLeast(50.0));
    row(
        "p99 in ms, against the official SDK",
        median(&rounds[0], |(round, _)| round.p99 * 1e3),
        median(&rounds[1], |(round, _)| round.p99 * 1e3),
        Goal::AtMost(1.25),
    );
    row(
        "CPU µs a task, against the official SDK",
        median(&rounds[0], |(_, cpu)| cpu * 1e6),
        median(&rounds[1], |(_, cpu)| cpu * 1e6),
        Goal::None,
    );
    row("Tasks/s on REST, against JSON-RPC", rest, ours, Goal::AtLeast(0.8));
    row("Tasks/s on gRPC, against JSON-RPC", grpc, ours, Goal::AtLeast(0.8));
    row("Tasks/s with a JWT, against none", jwt, ours, Goal::AtLeast(0.8));
    chart(
        "Tasks a second on one core",
        &[
            ("Countersign, every reply on disk", ours),
            ("Official Rust SDK, in memory", official),
            ("Official JavaScript SDK, in memory", javascript),
            ("Official Python SDK, in memory", python),
            ("a2a-protocol-server, on disk", durable),
        ],
    )
}

pub async fn get() -> Result {
    let mut servers = Vec::new();
    for server in [Server::ours().await?, Server::start("peers", &[]).await?] {
        let ids = RefCell::new(Vec::new());
        load::fill(&Target::from(&server), 10_000, async |connection| {
            connection.echo().await.map(|id| ids.borrow_mut().push(id))
        })
        .await?;
        servers.push((server, ids.into_inner(), Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (server, ids, rounds) in &mut servers {
            let target = Target::from(&*server);
            let round = load::round(&target, CONNECTIONS, async |connection| {
                let id = &ids[fastrand::usize(..ids.len())];
                let task = connection.rpc("GetTask", json!({ "id": id })).await?;
                if task["id"] == **id && task["artifacts"][0]["parts"][0]["text"].is_string() {
                    Ok(())
                } else {
                    Err(format!("a wrong answer: {task}").into())
                }
            });
            rounds.push(round.await?.per_second);
        }
    }
    row(
        "GetTask/s across 10,000 tasks, against the official SDK",
        median(&servers[0].2, |rate| *rate),
        median(&servers[1].2, |rate| *rate),
        Goal::AtLeast(1.0),
    );
    Ok(())
}

pub async fn overload() -> Result {
    let sizes = [CONNECTIONS, 10 * CONNECTIONS, 100 * CONNECTIONS];
    let mut runs = sizes.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (connections, runs) in sizes.into_iter().zip(&mut runs) {
            let server = Server::ours().await?;
            let echo = async |connection: &mut Connection| connection.echo().await.map(drop);
            let round = load::round(&Target::from(&server), connections, echo).await?;
            runs.push((round, server.kibibytes("VmHWM")? / 1024.0));
        }
    }
    let rate = |size: usize| median(&runs[size], |(round, _)| round.per_second);
    let peak = |size: usize| median(&runs[size], |(_, peak)| *peak);
    for (size, least) in [(1, 0.9), (2, 0.6)] {
        let measure = format!("Tasks/s on {} connections, against 64", sizes[size]);
        row(&measure, rate(size), rate(0), Goal::AtLeast(least));
        row(
            "… requests shed with a retryable error, against those answered",
            median(&runs[size], |(round, _)| round.shed as f64),
            median(&runs[size], |(round, _)| round.answered as f64),
            Goal::None,
        );
        row("… peak MiB, against 64 connections", peak(size), peak(0), Goal::None);
    }
    Ok(())
}
