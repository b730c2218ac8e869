//! `countersign serve`.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::gate_api::Tasks;
use countersign_gate::Gate;
use countersign_gate::admin::{restore, serving};
use countersign_gate::approvals::outbox::Followers;
use countersign_gate::approvals::{Approvals, supervisor_follower};
use countersign_notify::slack::Slack;
use countersign_notify::supervisor::Supervisor;
use countersign_notify::webhook::Webhook;
use countersign_server::{Handle, Running, Server, engine_of, with_confined_route, with_keys};
use countersign_trust::http::{self as guarded, describe};
use futures_util::StreamExt;
use serde_json::json;

use super::reload;
use crate::config::{self, Notify, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::options::ConfigFile;
use crate::print::{self, Format};
use crate::{probes, signals};

/// How much longer than its slowest possible call a stopping server waits for calls in flight.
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
    let mut stop = pin!(signals::stop()?);
    let mut hangups = signals::hangups()?;
    let gate = tokio::select! {
        gate = start(&config.path, restored) => gate?,
        () = &mut stop => return Ok(()),
    };
    announce(&gate.server, format);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(()) = hangups.next() => {
                let server = gate.server.handle();
                reload::gate(&config.path, &gate.gate, server, &gate.started_with).await;
            }
        }
    }
    tracing::info!("stopping, once the calls in flight have ended");
    gate.stop().await;
    Ok(())
}

pub fn announce(server: &Running, format: Format) {
    match format {
        Format::Text => print::out(format_args!("Listening on {}", server.address())),
        Format::Json => {
            print::json_line(&json!({ "event": "listening", "address": server.address() }))
        }
    }
}

pub struct Serving {
    pub server: Running,
    gate: Arc<Gate>,
    started_with: toml::Table,
}

impl Serving {
    pub async fn stop(self) {
        self.server.shutdown(self.gate.longest_call() + DRAIN_MARGIN).await;
        self.gate.close().await;
        self.gate.checkpoint().await;
    }
}

pub async fn start(config_file: &Path, is_restored: bool) -> Result<Serving> {
    let (config, sources) = config::load(config_file, None)?;
    config.listener.check_port()?;
    if let Some(failure) = config.store.left_behind().await {
        tracing::warn!(advice = failure.advice(), "{failure}");
    }
    let StoreAndKeys { storage, keys } = config.store.open().await?;
    if is_restored {
        restore::mark(&*storage.store).await.map_err(Failure::other)?;
    }
    let providers = config.gate.providers.clone();
    let gate = Gate::prepare(config.gate, storage.clone(), keys.clone())
        .await
        .map_err(|error| sources.config.locate(&error))?;
    serving::prepare(&gate, &sources.config.text).await.map_err(Failure::other)?;

    let server = with_keys(Server::new(gate.agent(), storage.into_storage()), keys);
    let fronts = gate.fronts().await.map_err(Failure::other)?;
    let (served, retention) = (gate.clone(), config.store.retention);
    let mut server = with_confined_route(server, countersign_mcp::PATH)
        .webhooks(config.webhooks)
        .routes(move |handle| {
            let approvals = approvals(served.clone(), &handle);
            countersign_console::routes(approvals, handle.clone(), config.console)
                .merge(countersign_mcp::routes(
                    served.clone(),
                    handle.clone(),
                    providers,
                    retention,
                ))
                .merge(probes::routes(served, handle))
        });
    for front in fronts {
        server = server.routes(move |handle| {
            let mounted = front.mount(&handle);
            engine_of(&handle).spawn(front.follow(mounted.clone()));
            mounted.router()
        });
    }
    if let Some(retention) = retention {
        server = server.retention(retention);
    }
    let server = config.listener.bind(server).await?;
    let approvals = approvals(gate.clone(), server.handle());
    serving::start(&approvals, followers(&approvals, server.handle(), config.notify)?);
    Ok(Serving { server, gate, started_with: reload::restart_only_part(&sources.config) })
}

fn approvals(gate: Arc<Gate>, handle: &Handle) -> Approvals {
    Approvals::new(gate, Tasks::new(engine_of(handle).clone()))
}

fn followers(approvals: &Approvals, handle: &Handle, notify: Notify) -> Result<Followers> {
    // Made only on demand, since making a client reads the system's certificates.
    let http = || guarded::builder().build().map_err(|error| Failure::other(describe(error)));
    let mut followers = Followers::new();
    for settings in notify.webhooks {
        followers.insert(
            settings.name.clone(),
            Arc::new(Webhook { settings, http: http()?, gate_url: handle.url().into() }),
        );
    }
    if let Some(settings) = notify.slack {
        let slack = Arc::new(Slack::new(settings, http()?, handle.url().into()));
        engine_of(handle).spawn(slack.clone().listen(approvals.clone()));
        followers.insert(config::SLACK.into(), slack);
    }
    for settings in notify.supervisors {
        followers.insert(supervisor_follower(&settings.name), Arc::new(Supervisor::new(settings)));
    }
    Ok(followers)
}
