//! Requests a second. The rounds of the servers that are compared take turns.

use std::cell::RefCell;

use countersign_campaign::Postgres;
use serde_json::json;

use crate::load::{self, CONNECTIONS, Round};
use crate::report::{Goal, chart, median, row};
use crate::server::Server;
use crate::wire::{Binding, Target};
use crate::{Result, stand_ins};

pub const ROUNDS: usize = 5;

pub async fn tasks() -> Result {
    let (issuer, token) = stand_ins::provider().await?;
    let entrants = [
        ("echo", vec!["tasks.db"], Binding::JsonRpc, None),
        ("peers", vec![], Binding::JsonRpc, None),
        ("peers", vec!["tasks.db"], Binding::JsonRpc, None),
        ("echo", vec!["tasks.db"], Binding::Rest, None),
        ("echo", vec!["tasks.db"], Binding::Grpc, None),
        ("agent", vec!["tasks.db", &issuer], Binding::JsonRpc, Some(token)),
    ];
    let mut rounds: [Vec<(Round, f64)>; 6] = Default::default();
    for _ in 0..ROUNDS {
        for ((program, arguments, binding, token), rounds) in entrants.iter().zip(&mut rounds) {
            let server = Server::start(program, arguments).await?;
            let round = load::echoes(&Target {
                binding: *binding,
                token: token.clone(),
                ..Target::from(&server)
            })
            .await?;
            let cpu = server.cpu_seconds()? / round.answered as f64;
            rounds.push((round, cpu));
        }
    }
    let [ours, official, durable, rest, grpc, jwt] =
        rounds.each_ref().map(|it| median(it, |it| it.0.per_second));
    row("Tasks/s, against the official SDK in memory", ours, official, Goal::AtLeast(1.0));
    row("Tasks/s, against `a2a-protocol-server` on SQLite", ours, durable, Goal::AtLeast(50.0));
    row(
        "p99 in ms, against the official SDK",
        median(&rounds[0], |it| it.0.p99 * 1e3),
        median(&rounds[1], |it| it.0.p99 * 1e3),
        Goal::AtMost(1.0),
    );
    row(
        "CPU µs a task, against the official SDK",
        median(&rounds[0], |it| it.1 * 1e6),
        median(&rounds[1], |it| it.1 * 1e6),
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
            ("a2a-protocol-server, on disk", durable),
        ],
    )
}

pub async fn get() -> Result {
    let mut entrants = Vec::new();
    for server in [Server::ours().await?, Server::start("peers", &[]).await?] {
        let ids = RefCell::new(Vec::new());
        load::fill(&Target::from(&server), 10_000, async |it| {
            it.echo().await.map(|id| ids.borrow_mut().push(id))
        })
        .await?;
        entrants.push((server, ids.into_inner(), Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (server, ids, rounds) in &mut entrants {
            let target = Target::from(&*server);
            let round = load::round(&target, CONNECTIONS, async |it| {
                let id = &ids[fastrand::usize(..ids.len())];
                let task = it.rpc("GetTask", json!({ "id": id })).await?;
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
        median(&entrants[0].2, |it| *it),
        median(&entrants[1].2, |it| *it),
        Goal::AtLeast(0.8),
    );
    Ok(())
}

pub async fn overload() -> Result {
    let mut runs = Vec::new();
    for connections in [CONNECTIONS, 10 * CONNECTIONS, 100 * CONNECTIONS] {
        let server = Server::ours().await?;
        let round =
            load::round(&Target::from(&server), connections, async |it| it.echo().await.map(drop))
                .await?;
        runs.push((connections, round, server.kibibytes("VmHWM")? / 1024.0));
    }
    for (connections, round, peak) in &runs[1..] {
        row(
            &format!("Tasks/s on {connections} connections, against 64"),
            round.per_second,
            runs[0].1.per_second,
            Goal::None,
        );
        row(
            "… requests shed with a retryable error, against those answered",
            round.shed as f64,
            round.answered as f64,
            Goal::None,
        );
        row("… peak MiB, against 64 connections", *peak, runs[0].2, Goal::None);
    }
    Ok(())
}

/// PostgreSQL shares core 1 with the load.
pub async fn postgres() -> Result {
    let (database, mut rounds) = (Postgres::start().await?, [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (program, rounds) in ["agent", "peers"].into_iter().zip(&mut rounds) {
            database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CHECKPOINT")?;
            let server = Server::start(program, &[&database.url()]).await?;
            rounds.push(load::echoes(&Target::from(&server)).await?.per_second);
        }
    }
    row(
        "Tasks/s on PostgreSQL, against `a2a-protocol-server` there",
        median(&rounds[0], |it| *it),
        median(&rounds[1], |it| *it),
        Goal::AtLeast(5.0),
    );
    Ok(())
}
