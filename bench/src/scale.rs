//! A store of a million tasks.

use countersign_a2a::Timestamp;
use countersign_campaign::Postgres;
use serde_json::json;

use crate::error::Result;
use crate::load::{self, ROUNDS};
use crate::report::{Goal, median, row};
use crate::server::Server;
use crate::wire::{Connection, Target};

const FILTERS: [&str; 5] = [
    "no filter",
    "a state",
    "a context",
    "a time that 1,000 tasks are after",
    "a time that all tasks are after",
];

/// Adds `more` tasks, which brings the store to `total`, and times a page under each filter, in ms.
async fn lists(target: &Target, more: usize, total: usize, began: Timestamp) -> Result<Vec<f64>> {
    let fill = async |count| {
        load::fill(target, count, async |connection| connection.echo().await.map(drop)).await
    };
    fill(more - 1000).await?;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    let lately = Timestamp::now();
    fill(1000).await?;
    let mut connection = Connection::open(target).await?;
    let context = connection.rpc("ListTasks", json!({})).await?["tasks"][0]["contextId"].take();
    let filters = [
        (json!({}), total),
        (json!({ "status": "TASK_STATE_COMPLETED" }), total),
        (json!({ "contextId": context }), 1),
        (json!({ "statusTimestampAfter": lately }), 1000),
        (json!({ "statusTimestampAfter": began }), total),
    ];
    let mut times = Vec::new();
    for (filter, expected) in filters {
        let list = async || {
            let page = connection.rpc("ListTasks", filter.clone()).await?;
            if page["totalSize"] == expected
                && page["tasks"].as_array().map(Vec::len) == Some(expected.min(50))
            {
                Ok(())
            } else {
                Err(format!("{filter} gave {}", page["totalSize"]).into())
            }
        };
        times.push(load::time(31, list).await? * 1e3);
    }
    Ok(times)
}

/// Fills a server's store, and compares its lists on the way.
async fn compare_lists(store: &str, target: &Target) -> Result {
    let began = Timestamp::now();
    let small = lists(target, 100_000, 100_000, began).await?;
    let large = lists(target, 900_000, 1_000_000, began).await?;
    for ((filter, large), small) in FILTERS.iter().zip(large).zip(small) {
        let measure = format!("ms for ListTasks on {store}, 1,000,000 against 100,000: {filter}");
        row(&measure, large, small, Goal::AtMost(2.0));
    }
    Ok(())
}

pub async fn all() -> Result {
    {
        let database = Postgres::start().await?;
        let server = Server::start("agent", &[&database.url()]).await?;
        compare_lists("PostgreSQL", &Target::from(&server)).await?;
    }
    let full = Server::ours().await?;
    let target = Target::from(&full);
    compare_lists("SQLite", &target).await?;
    row(
        "Peak MiB after 1,000,000 tasks, against 100",
        full.kibibytes("VmHWM")? / 1024.0,
        100.0,
        Goal::AtMost(1.0),
    );
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let empty = Server::ours().await?;
        rounds.push((
            load::echoes(&target).await?.per_second,
            load::echoes(&Target::from(&empty)).await?.per_second,
        ));
    }
    row(
        "Tasks/s with 1,000,000 stored, against an empty store",
        median(&rounds, |&(full, _)| full),
        median(&rounds, |&(_, empty)| empty),
        Goal::AtLeast(0.5),
    );
    Ok(())
}
