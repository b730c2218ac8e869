//! Tasks a second on PostgreSQL, which shares core 1 with the load.

use countersign_campaign::Postgres;
use futures_util::future::try_join_all;

use crate::error::Result;
use crate::load::{self, ROUNDS};
use crate::report::{Goal, median, row};
use crate::server::Server;
use crate::wire::Target;

/// The rate of so many servers together, each with its own load, on an emptied database.
async fn rate(database: &Postgres, program: &str, replicas: usize) -> Result<f64> {
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CHECKPOINT")?;
    let mut servers = Vec::new();
    for _ in 0..replicas {
        servers.push(Server::start(program, &[&database.url()]).await?);
    }
    let targets = Vec::from_iter(servers.iter().map(Target::from));
    let rounds = try_join_all(targets.iter().map(load::echoes)).await?;
    Ok(rounds.iter().map(|round| round.per_second).sum())
}

/// The median rates of two setups that take turns.
async fn compare(database: &Postgres, setups: [(&str, usize); 2]) -> Result<[f64; 2]> {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((program, replicas), rates) in setups.into_iter().zip(&mut rates) {
            rates.push(rate(database, program, replicas).await?);
        }
    }
    Ok(rates.map(|rates| median(&rates, |rate| *rate)))
}

pub async fn all() -> Result {
    let database = Postgres::start().await?;
    let [ours, theirs] = compare(&database, [("agent", 1), ("peers", 1)]).await?;
    let measure = "Tasks/s on PostgreSQL, against `a2a-protocol-server` there";
    row(measure, ours, theirs, Goal::AtLeast(5.0));

    database.sql(
        "ALTER SYSTEM SET commit_delay = 5000; ALTER SYSTEM SET commit_siblings = 0;
         SELECT pg_reload_conf()",
    )?;
    let [three, one] = compare(&database, [("agent", 3), ("agent", 1)]).await?;
    let measure = "Tasks/s of three replicas, against one, where a commit takes 5 ms";
    row(measure, three, one, Goal::AtLeast(2.0));
    Ok(())
}
