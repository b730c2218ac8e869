//! The commands that read a whole store, as it grows.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use countersign_campaign::Postgres;
use serde_json::json;

use crate::error::Result;
use crate::gate::program;
use crate::history::{SIZES, filled};
use crate::report::{Goal, quantile, row};
use crate::server::{Server, folder, kibibytes};
use crate::stand_ins::CALLS;
use crate::wire::{Connection, Target, message};

const ROUNDS: usize = 5;

pub async fn all() -> Result {
    let [few, many] = [filled("", SIZES[0]).await?, filled("", SIZES[1]).await?];
    for command in ["report", "policy replay", "audit verify"] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((server, _), times) in [&few, &many].into_iter().zip(&mut times) {
                let began = Instant::now();
                run(server.folder.path(), command).await?;
                times.push(began.elapsed().as_secs_f64());
            }
        }
        let [small, large] = times.map(|times| quantile(times, 0.5));
        let measure = format!("Seconds for `{command}` at 50,000 requests, against 5,000");
        row(&measure, large, small, Goal::AtMost(12.0));
    }
    let [small, large] = [moved(few).await?, moved(many).await?];
    let measure = "Peak MiB of `store move` at 50,000 requests, against 5,000";
    row(measure, large, small, Goal::AtMost(1.5));
    Ok(())
}

/// Runs a command of the gate whose config is in `folder`, and returns its peak memory in MiB.
async fn run(folder: &Path, command: &str) -> Result<f64> {
    let mut process = Command::new(program()?);
    process.args(command.split(' ')).current_dir(folder).stdout(Stdio::null());
    let (mut process, mut peak) = (process.stderr(Stdio::null()).spawn()?, 0.0);
    loop {
        match process.try_wait()? {
            Some(status) if status.success() => return Ok(peak / 1024.0),
            Some(status) => return Err(format!("`{command}` ended with {status}").into()),
            None => peak = kibibytes(&process, "VmHWM").unwrap_or(peak),
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Moves a gate's store while a request waits, and returns the move's peak memory. It fails unless
/// that request then runs once, and the trail verifies.
async fn moved((mut old, gate): (Server, Target)) -> Result<f64> {
    let request = message(json!({ "data": { "input": { "n": 0 } } }));
    let sent = Connection::open(&gate).await?.rpc("SendMessage", request.clone()).await?;
    let task = sent["task"]["id"].as_str().ok_or("the request has no task")?;
    old.kill()?;
    let (database, place) = (Postgres::start().await?, old.folder.path());
    let peak = run(place, &format!("store move --to {}", database.url())).await?;

    let file = place.join("countersign.toml");
    let config = format!("{}\nstore.url = '{}'", std::fs::read_to_string(&file)?, database.url());
    std::fs::write(&file, config)?;
    let serve = ["serve", "-c", file.to_str().ok_or("the folder's name is not text")?];
    let _new = Server::run(&program()?, &serve, old.address.clone(), folder()?).await?;
    let before = CALLS.load(Ordering::Relaxed);
    let approver = format!("-a {} --bearer the-token-of-approver", old.address);
    run(place, &format!("approvals approve {task} --yes {approver}")).await?;
    let again = Connection::open(&gate).await?.rpc("SendMessage", request).await?;
    let calls = CALLS.load(Ordering::Relaxed) - before;
    if again["task"]["status"]["state"] != "TASK_STATE_COMPLETED" || calls != 1 {
        return Err(format!("the waiting request made {calls} calls, and is {again}").into());
    }
    run(place, "audit verify").await?;
    Ok(peak)
}
