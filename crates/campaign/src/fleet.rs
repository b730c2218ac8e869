//! The gate's processes, their database, and the relays and load balancer in front of them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::balancer::{self, Backend};
use crate::requester::token;
use crate::{Postgres, Relay, Result, Settings, Store};

/// Shorter than the default, so that more freezes outlast it.
pub(crate) const LEASE: Duration = Duration::from_secs(2);
const MAX_STARTS: usize = 600;
const POLICY: &str = r#"permit (principal, action == Action::"allowed", resource);
@approval("2 of sre") permit (principal, action == Action::"gated", resource);"#;

pub(crate) struct Fleet {
    /// Where clients call.
    pub url: String,
    pub client_relay: Relay,
    pub replicas: Vec<Replica>,
    pub database: Option<Mutex<Postgres>>,
    program: PathBuf,
    folder: parking_lot::Mutex<TempDir>,
}

pub(crate) struct Replica {
    /// A fault holds this while it lasts.
    pub process: Mutex<Option<Child>>,
    /// The relay through which this replica alone reaches the database.
    pub database_relay: Option<Relay>,
    backend: Arc<Backend>,
    config: PathBuf,
}

impl Fleet {
    pub async fn start(settings: &Settings, stand_ins_url: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("countersign-campaign-").tempdir()?;
        let database =
            if settings.store == Store::Postgres { Some(Postgres::start().await?) } else { None };
        let backends: Vec<Arc<Backend>> =
            (0..if database.is_some() { 3 } else { 1 }).map(|_| Arc::default()).collect();
        let balancer = balancer::start(backends.clone()).await?;
        let client_relay =
            Relay::to(balancer.rsplit(':').next().unwrap_or_default().parse()?).await?;
        let url = format!("http://127.0.0.1:{}", client_relay.port);
        let mut replicas = Vec::new();
        fs::write(folder.path().join("policy.cedar"), POLICY)?;
        for identity in ["requester", "first", "second"] {
            fs::write(folder.path().join(identity), token(identity))?;
        }
        for (index, backend) in backends.into_iter().enumerate() {
            let database_relay = match &database {
                Some(database) => Some(Relay::to(database.port).await?),
                None => None,
            };
            let store = match &database_relay {
                Some(relay) => {
                    format!("url = \"{}\"\nlease = \"{LEASE:?}\"", Postgres::url_at(relay.port))
                }
                None => String::new(),
            };
            let config = folder.path().join(format!("replica-{index}.toml"));
            fs::write(
                &config,
                format!(
                    include_str!("gate.toml"),
                    public_url = url,
                    store = store,
                    world = stand_ins_url
                ),
            )?;
            replicas.push(Replica { process: Mutex::default(), database_relay, backend, config });
        }
        let fleet = Self {
            url,
            client_relay,
            replicas,
            database: database.map(Mutex::new),
            program: settings.program.clone(),
            folder: folder.into(),
        };
        fleet.restart_all().await?;
        Ok(fleet)
    }

    /// Restarts every replica at once, as a deploy does.
    pub async fn restart_all(&self) -> Result {
        let restart = async |replica: &Replica| {
            self.restart(replica, &mut *replica.process.lock().await, Duration::ZERO).await
        };
        try_join_all(self.replicas.iter().map(restart)).await.map(drop)
    }

    /// Kills a replica with SIGKILL, and starts it again after `down_for`. The start is retried,
    /// since a gate exits if its database is down.
    pub async fn restart(
        &self,
        replica: &Replica,
        process: &mut Option<Child>,
        down_for: Duration,
    ) -> Result {
        if let Some(mut old) = process.take() {
            if let Some(status) = old.try_wait()? {
                return Err(format!(
                    "a gate ended by itself with {status}; see {}",
                    self.keep_files().display()
                )
                .into());
            }
            old.kill().await?;
        }
        tokio::time::sleep(down_for).await;
        for _ in 0..MAX_STARTS {
            let log = File::options()
                .create(true)
                .append(true)
                .open(replica.config.with_extension("log"))?;
            let mut command = Command::new(&self.program);
            command
                .args(["serve", "-c"])
                .arg(&replica.config)
                .stdout(Stdio::piped())
                .stderr(log)
                .kill_on_drop(true);
            let mut gate = command
                .spawn()
                .map_err(|error| format!("cannot run {}: {error}", self.program.display()))?;
            let stdout = gate.stdout.take().ok_or("no stdout")?;
            if let Some(banner) = BufReader::new(stdout).lines().next_line().await? {
                *replica.backend.url.lock() = banner.replace("Listening on ", "http://");
                *process = Some(gate);
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(format!("a gate does not start; see {}", self.keep_files().display()).into())
    }

    pub async fn verify_audit(&self) -> Result {
        let ran = Command::new(&self.program)
            .args(["audit", "verify", "-c"])
            .arg(&self.replicas[0].config)
            .output()
            .await?;
        if ran.status.success() {
            Ok(())
        } else {
            Err(format!(
                "the audit trail does not verify: {}",
                String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
            )
            .into())
        }
    }

    pub fn keep_files(&self) -> PathBuf {
        let mut folder = self.folder.lock();
        folder.disable_cleanup(true);
        folder.path().into()
    }
}
