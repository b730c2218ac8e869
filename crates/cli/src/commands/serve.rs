//! `countersign serve`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_gate::Gate;
use countersign_server::{Running, Server};

use crate::config;
use crate::failure::{Failure, Result};
use crate::print;

/// Under the 30 seconds after which Kubernetes, by default, kills a pod.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,
}

pub async fn run(args: Args) -> Result {
    let mut stop = std::pin::pin!(stop_signal()?);
    let gate = tokio::select! {
        gate = start(&args.config) => gate?,
        () = &mut stop => return Ok(()),
    };
    print::out(format_args!("Listening on {}", gate.server.address()));
    stop.await;
    tracing::info!("stopping, once the calls in flight have ended");
    gate.stop().await;
    Ok(())
}

pub struct Serving {
    pub server: Running,
    gate: Arc<Gate>,
}

impl Serving {
    pub async fn stop(self) {
        self.server.shutdown(DRAIN).await;
        self.gate.close().await;
    }
}

pub async fn start(config_file: &Path) -> Result<Serving> {
    let (config, source) = config::load(config_file)?;
    let storage = config.state.open()?;
    let gate = Gate::prepare(config.gate, &*storage.store)
        .await
        .map_err(|mistake| source.locate(&mistake))?;
    let console = gate.clone();
    let mut server = Server::new(gate.agent(), storage)
        .limits(config.limits)
        .webhooks(config.webhooks)
        .routes(|handle| countersign_console::routes(console, handle));
    for (token, identity) in config.tokens {
        server = server.bearer(token, identity);
    }
    if let Some(tls) = config.tls {
        server = server.tls(tls.cert, tls.key);
    }
    if let Some(url) = config.public_url {
        server = server.public_url(url);
    }
    Ok(Serving {
        server: server.bind(config.listen).await.map_err(|error| {
            Failure::other(format!("cannot serve on {}: {error}", config.listen))
        })?,
        gate,
    })
}

/// Resolves on Ctrl-C or SIGTERM. It listens from this call on, not from the first poll.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::other)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::other)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
