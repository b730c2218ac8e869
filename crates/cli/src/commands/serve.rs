//! `countersign serve`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use countersign_console::mcp;
use countersign_console::notify::{slack::Slack, webhook::Webhook};
use countersign_gate::approval::Desk;
use countersign_gate::outbox::{self, Followers};
use countersign_gate::{Gate, audit, restore, upkeep};
use countersign_server::{Handle, Running, Server, engine_of, sharing_keys, with_confined_route};
use countersign_trust::http::{self as guarded, describe};
use futures_util::StreamExt;

use super::reload;
use crate::config::{self, ConfigFile, Notify, Opened};
use crate::failure::{Failure, Result};
use crate::print::{self, Format};
use crate::signals;

/// How long a drain lasts beyond the longest that one call can take.
pub const DRAIN_MARGIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The store has been put back from a backup: end its open tasks as OUTCOME_UNKNOWN first.
    /// Give this once, with every other replica stopped
    #[arg(long)]
    restored: bool,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(Args { restored, config }: Args, format: Format) -> Result {
    let (mut stop, mut hangups) = (std::pin::pin!(signals::stop()?), signals::hangups()?);
    let gate = tokio::select! {
        gate = start(&config.path, restored) => gate?,
        () = &mut stop => return Ok(()),
    };
    announce(&gate.server, format);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(()) = hangups.next() => reload::gate(&config.path, &gate.gate, gate.server.handle(), &gate.started_with),
        }
    }
    tracing::info!("stopping, once the calls in flight have ended");
    gate.stop().await;
    Ok(())
}

pub fn announce(server: &Running, format: Format) {
    match format {
        Format::Text => print::out(format_args!("Listening on {}", server.address())),
        Format::Json => print::json_line(
            &serde_json::json!({ "event": "listening", "address": server.address() }),
        ),
    }
}

pub struct Serving {
    pub server: Running,
    gate: Arc<Gate>,
    drain: Duration,
    started_with: toml::Table,
}

impl Serving {
    pub async fn stop(self) {
        self.server.shutdown(self.drain).await;
        self.gate.close().await;
        audit::seal_now(&self.gate).await;
    }
}

pub async fn start(config_file: &Path, is_restored: bool) -> Result<Serving> {
    let (config, sources) = config::load(config_file, None)?;
    config.front.check_port()?;
    let Opened { storage, keys } = config.state.open().await?;
    if is_restored {
        restore::mark(&*storage.store).await.map_err(Failure::other)?;
    }
    let drain =
        config.gate.servers.values().map(|it| it.timeout).max().unwrap_or_default() + DRAIN_MARGIN;
    let providers = config.gate.providers.clone();
    let gate = Gate::prepare(config.gate, storage.clone(), keys.clone())
        .await
        .map_err(|mistake| sources.config.locate(&mistake))?;

    audit::seal_now(&gate).await;
    restore::settle(&gate).await.map_err(Failure::other)?;

    let console = gate.clone();
    let server = with_confined_route(
        sharing_keys(Server::new(gate.agent(), storage.into_storage()), keys),
        mcp::PATH,
    )
    .webhooks(config.webhooks)
    .routes(|handle| {
        countersign_console::routes(desk(console, &handle), handle, config.console, providers)
    });
    let server = config
        .front
        .bind(config.state.retention.into_iter().fold(server, Server::retention))
        .await?;
    engine_of(server.handle()).spawn(audit::keep_sealing(gate.clone()));
    engine_of(server.handle()).spawn(upkeep::run(desk(gate.clone(), server.handle())));
    start_outbox(desk(gate.clone(), server.handle()), server.handle(), config.notify)?;
    Ok(Serving { server, gate, drain, started_with: reload::fixed_part(&sources.config) })
}

fn desk(gate: Arc<Gate>, handle: &Handle) -> Desk {
    Desk::new(gate, engine_of(handle).clone())
}

fn start_outbox(desk: Desk, handle: &Handle, notify: Notify) -> Result {
    // Making a client reads the system's certificates, which a gate with no notifier is spared.
    let http = || guarded::builder().build().map_err(|error| Failure::other(describe(error)));
    let mut followers = Followers::new();
    for settings in notify.webhooks {
        followers.insert(
            settings.name.clone(),
            Arc::new(Webhook { settings, http: http()?, gate_url: handle.url().into() }),
        );
    }
    if let Some(settings) = notify.slack {
        let slack = Arc::new(Slack { settings, http: http()?, gate_url: handle.url().into() });
        engine_of(handle).spawn(slack.clone().listen(desk.clone()));
        followers.insert(config::SLACK.into(), slack);
    }
    engine_of(handle).spawn(outbox::run(desk, followers));
    Ok(())
}
