//! `countersign monitor`.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use countersign_monitor::{Event, Monitor};
use countersign_protocol::json;
use countersign_server::{Server, with_keys};
use futures_util::StreamExt;

use super::reload;
use super::serve::{DRAIN_MARGIN, announce};
use crate::config::{self, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::print::{self, Format};
use crate::signals;

/// How long the monitor keeps the tasks that it has answered.
const RETENTION: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// The monitor's config file
    #[arg(short, long, value_name = "FILE", default_value = "monitor.toml")]
    config: PathBuf,
}

pub async fn run(args: Args, format: Format) -> Result {
    let mut stop = pin!(signals::stop()?);
    let mut hangups = signals::hangups()?;
    let config = config::monitor::load(&args.config)?;
    config.listener.check_port()?;
    let StoreAndKeys { storage, keys } = config.store.open().await?;
    let monitor = Monitor::load(config.monitor, &storage, move |event| print_event(event, format))
        .await
        .map_err(Failure::other)?;
    let routes = monitor.clone();
    let server = with_keys(Server::new(monitor.agent(), storage.into_storage()), keys)
        .retention(RETENTION)
        .routes(|handle| routes.routes(handle));
    let server = config.listener.bind(server).await?;
    announce(&server, format);
    monitor.start(server.handle());
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(()) = hangups.next() => reload::monitor(&args.config, server.handle()),
        }
    }
    server.shutdown(DRAIN_MARGIN).await;
    Ok(())
}

fn print_event(event: &Event, format: Format) {
    if format == Format::Json {
        return print::json_line(event);
    }
    let Event { at, service, event, task_id, detail } = event;
    let event = json::to_value(event);
    let task = task_id.as_ref().map(|id| format!(" (task {id})")).unwrap_or_default();
    print::out(print::line(&format!(
        "{at} {service} {}: {detail}{task}",
        event.as_str().unwrap_or_default()
    )));
}
