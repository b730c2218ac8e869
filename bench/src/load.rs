//! A closed loop: each connection sends its next request once the last is answered.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::error::Result;
use crate::report::quantile;
use crate::wire::{Connection, Shed, Target};

pub const ROUNDS: usize = 5;
pub const CONNECTIONS: usize = 64;
const WARM_UP: Duration = Duration::from_millis(500);
const ROUND_LENGTH: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Round {
    pub per_second: f64,
    pub p99: f64,
    /// How many requests were answered in all, and how many were shed.
    pub answered: usize,
    pub shed: usize,
}

async fn connect(target: &Target, count: usize) -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(Connection::open(target).await?);
    }
    Ok(connections)
}

pub async fn round(
    target: &Target,
    connections: usize,
    call: impl AsyncFn(&mut Connection) -> Result,
) -> Result<Round> {
    let connections = connect(target, connections).await?;
    let from = Instant::now() + WARM_UP;
    let latencies = RefCell::new(Vec::new());
    let answered = Cell::new(0);
    let shed = Cell::new(0);
    let run = async |mut connection| -> Result {
        while let began = Instant::now()
            && began < from + ROUND_LENGTH
        {
            match call(&mut connection).await {
                Err(error) if error.is::<Shed>() => {
                    shed.update(|count| count + 1);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
                called => called.map(|()| answered.update(|count| count + 1))?,
            }
            if (from..from + ROUND_LENGTH).contains(&Instant::now()) {
                latencies.borrow_mut().push(began.elapsed().as_secs_f64());
            }
        }
        Ok(())
    };
    try_join_all(connections.into_iter().map(run)).await?;
    let latencies = latencies.into_inner();
    Ok(Round {
        per_second: latencies.len() as f64 / ROUND_LENGTH.as_secs_f64(),
        p99: quantile(latencies, 0.99),
        answered: answered.get(),
        shed: shed.get(),
    })
}

pub async fn echoes(target: &Target) -> Result<Round> {
    round(target, CONNECTIONS, async |connection| connection.echo().await.map(drop)).await
}

/// Makes exactly `count` calls.
pub async fn fill(
    target: &Target,
    count: usize,
    call: impl AsyncFn(&mut Connection) -> Result,
) -> Result {
    let left = Cell::new(count);
    let run = async |mut connection| -> Result {
        while left.replace(left.get().saturating_sub(1)) > 0 {
            call(&mut connection).await?;
        }
        Ok(())
    };
    try_join_all(connect(target, CONNECTIONS).await?.into_iter().map(run)).await.map(drop)
}

/// The median time of one call, made again and again, in seconds.
pub async fn time(times: usize, mut call: impl AsyncFnMut() -> Result) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..times {
        let began = Instant::now();
        call().await?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    Ok(quantile(seconds, 0.5))
}
