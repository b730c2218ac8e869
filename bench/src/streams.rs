//! Streams: chunks a second, the cost of a late append, and the memory of an idle reader.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::error::Result;
use crate::load::ROUNDS;
use crate::report::{Goal, median, row};
use crate::server::Server;
use crate::wire::{Connection, Target, message, rpc_body};

/// Kept below 256, since the peer drops a reader that falls more events behind than that.
const CHUNKS: usize = 250;
const APPENDS: usize = 10_000;
const IDLE_STREAMS: usize = 5000;

pub async fn all() -> Result {
    let mut rounds = [Vec::new(), Vec::new()];
    let ours = Server::start("agent", &["tasks.db"]).await?;
    let peer = Server::start("peers", &["tasks.db"]).await?;
    for _ in 0..ROUNDS * 3 {
        for (server, rounds) in [&ours, &peer].into_iter().zip(&mut rounds) {
            rounds.push(chunks(server, CHUNKS).await?);
        }
    }
    row(
        "Streamed chunks/s on one task, against `a2a-protocol-server` on SQLite",
        median(&rounds[0], |rate| *rate),
        median(&rounds[1], |rate| *rate),
        Goal::AtLeast(20.0),
    );

    let sent = Connection::open(&Target::from(&ours))
        .await?
        .rpc("SendMessage", message(json!({ "text": format!("appends {APPENDS}") })))
        .await?;
    let seconds = sent["task"]["artifacts"][1]["parts"][0]["data"]
        .as_array()
        .filter(|times| times.len() == APPENDS)
        .ok_or("the appends were not timed")?;
    let micros = |window: &[Value]| median(window, |time| time.as_f64().unwrap_or(f64::NAN) * 1e6);
    row(
        "µs for the 10,000th append, against the 10th",
        micros(&seconds[APPENDS - 100..]),
        micros(&seconds[9..109]),
        Goal::AtMost(1.5),
    );

    let [ours, official] =
        [Server::start("agent", &["tasks.db"]).await?, Server::start("peers", &[]).await?];
    row(
        "KiB for each of 5,000 idle streams, against the official SDK",
        idle(&ours).await?,
        idle(&official).await?,
        Goal::AtMost(1.0),
    );
    Ok(())
}

/// Chunks a second, timed from the request to the stream's end. Fails unless every chunk arrives in
/// order.
async fn chunks(server: &Server, count: usize) -> Result<f64> {
    let mut connection = Connection::open(&Target::from(server)).await?;
    let began = Instant::now();
    let params = message(json!({ "text": format!("chunks {count}") }));
    let stream = connection.post("/", rpc_body("SendStreamingMessage", params)).await?;
    let body = stream.into_body().collect().await?.to_bytes();
    let seconds = began.elapsed().as_secs_f64();
    let events = str::from_utf8(&body)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    let numbers = events.filter_map(|event| {
        event["result"]["artifactUpdate"]["artifact"]["parts"][0]["text"]
            .as_str()?
            .parse::<usize>()
            .ok()
    });
    if numbers.eq(0..count) {
        Ok(count as f64 / seconds)
    } else {
        Err("a stream lost chunks".into())
    }
}

async fn idle(server: &Server) -> Result<f64> {
    let target = Target::from(server);
    let mut hang = message(json!({ "text": "hang" }));
    hang["configuration"] = json!({ "returnImmediately": true });
    let id = Connection::open(&target).await?.rpc("SendMessage", hang).await?["task"]["id"].take();
    let before = server.kibibytes("VmRSS")?;
    let mut streams = Vec::new();
    for _ in 0..IDLE_STREAMS {
        let mut connection = Connection::open(&target).await?;
        let mut events = connection
            .post("/", rpc_body("SubscribeToTask", json!({ "id": id })))
            .await?
            .into_body();
        let first =
            events.frame().await.ok_or("the stream closed")??.into_data().unwrap_or_default();
        if !str::from_utf8(&first)?.contains(id.as_str().ok_or("no task")?) {
            return Err("a stream did not begin with its task".into());
        }
        streams.push((connection, events));
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok((server.kibibytes("VmRSS")? - before) / IDLE_STREAMS as f64)
}
