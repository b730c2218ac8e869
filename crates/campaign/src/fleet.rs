//! The gate's processes, their database, and what stands between them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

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
    pub front: Relay,
    pub replicas: Vec<Replica>,
    pub database: Option<Mutex<Postgres>>,
    program: PathBuf,
    folder: parking_lot::Mutex<TempDir>,
}

pub(crate) struct Replica {
    /// A fault holds this while it lasts.
    pub process: Mutex<Option<Child>>,
    /// Its own way to the database.
    pub line: Option<Relay>,
    backend: Arc<Backend>,
    config: PathBuf,
}

impl Fleet {
    pub async fn start(settings: &Settings, world: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("countersign-campaign-").tempdir()?;
        let database =
            if settings.store == Store::Postgres { Some(Postgres::start().await?) } else { None };
        let backends: Vec<Arc<Backend>> =
            (0..if database.is_some() { 3 } else { 1 }).map(|_| Arc::default()).collect();
        let balancer = balancer::start(backends.clone()).await?;
        let front = Relay::to(balancer.rsplit(':').next().unwrap_or_default().parse()?).await?;
        let (url, mut replicas) = (format!("http://127.0.0.1:{}", front.port), Vec::new());
        fs::write(folder.path().join("policy.cedar"), POLICY)?;
        for identity in ["requester", "first", "second"] {
            fs::write(folder.path().join(identity), token(identity))?;
        }
        for (index, backend) in backends.into_iter().enumerate() {
            let line = match &database {
                Some(database) => Some(Relay::to(database.port).await?),
                None => None,
            };
            let store = line
                .as_ref()
                .map(|it| format!("url = \"{}\"\nlease = \"{LEASE:?}\"", Postgres::url_at(it.port)))
                .unwrap_or_default();
            let config = folder.path().join(format!("replica-{index}.toml"));
            fs::write(
                &config,
                format!(include_str!("gate.toml"), public_url = url, store = store, world = world),
            )?;
            replicas.push(Replica { process: Mutex::default(), line, backend, config });
        }
        let fleet = Self {
            url,
            front,
            replicas,
            database: database.map(Mutex::new),
            program: settings.program.clone(),
            folder: folder.into(),
        };
        fleet.restart_all().await?;
        Ok(fleet)
    }

    /// They start together, as after a deploy.
    pub async fn restart_all(&self) -> Result {
        let restart = async |replica: &Replica| {
            self.restart(replica, &mut *replica.process.lock().await, Duration::ZERO).await
        };
        futures_util::future::try_join_all(self.replicas.iter().map(restart)).await.map(drop)
    }

    /// Sends SIGKILL. A gate does not start while its database is down, so it is tried until it does.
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
            if let Some(line) =
                BufReader::new(gate.stdout.take().ok_or("no stdout")?).lines().next_line().await?
            {
                (*replica.backend.url.lock(), *process) =
                    (line.replace("Listening on ", "http://"), Some(gate));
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
