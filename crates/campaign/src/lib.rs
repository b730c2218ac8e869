//! The fault campaign: real gate processes and a real database, hit by a seeded schedule of faults
//! while clients retry. Effects are counted outside the gate. `docs/operations.md` says how to run it.
#![cfg(unix)]

mod balancer;
mod check;
mod faults;
mod fleet;
mod postgres;
mod relay;
mod requester;
mod world;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

pub use self::faults::LOST_INTENT;
use self::fleet::Fleet;
pub use self::postgres::Postgres;
pub use self::relay::Relay;
use self::requester::Requester;
use self::world::World;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How long webhooks get to catch up once every task has ended.
const CATCH_UP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Store {
    /// One gate
    Sqlite,
    /// Three replicas
    Postgres,
}

/// Runs a gate under faults, until both counts are reached. Exits 1 on any violation.
#[derive(clap::Parser)]
pub struct Settings {
    /// The `countersign` binary
    #[arg(long, default_value = "target/release/countersign")]
    pub program: PathBuf,
    #[arg(long, default_value = "postgres")]
    pub store: Store,
    #[arg(long, default_value_t = 100)]
    pub faults: usize,
    #[arg(long, default_value_t = 2000)]
    pub tasks: usize,
    /// How many requests are under way at once
    #[arg(long, default_value_t = 64)]
    pub clients: usize,
    /// Fixes the order and length of the faults, and what each request does
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub seconds: u64,
    pub tasks: usize,
    pub faults: BTreeMap<&'static str, usize>,
    /// By state and reason.
    pub endings: BTreeMap<String, usize>,
    pub effects: usize,
    pub violations: Vec<String>,
    /// Where the logs and the config are kept, after a violation.
    pub kept_in: Option<PathBuf>,
}

pub async fn run(settings: Settings) -> Result<Report> {
    let (began, world) = (Instant::now(), World::start(settings.seed).await?);
    let fleet = Arc::new(Fleet::start(&settings, &world.url).await?);
    let (requester, next, enough_faults) =
        (Requester::new(&fleet.url, &world.url)?, AtomicUsize::new(0), AtomicBool::new(false));
    let clients = join_all((0..settings.clients).map(async |_| {
        let mut histories = Vec::new();
        while next.load(SeqCst) < settings.tasks || !enough_faults.load(SeqCst) {
            histories.push(requester.play(next.fetch_add(1, SeqCst), settings.seed).await);
        }
        histories
    }));
    let faults = faults::inflict(&fleet, settings.seed, |count| {
        enough_faults.store(count >= settings.faults, SeqCst);
        count >= settings.faults && next.load(SeqCst) >= settings.tasks
    });
    let (faults, histories) = tokio::try_join!(faults, async { Ok(clients.await) })?;
    let mut histories: Vec<_> = histories.into_iter().flatten().collect();

    // What was acknowledged must still be there after every process has died once more.
    fleet.restart_all().await?;
    for history in &mut histories {
        requester.look_again(history).await;
    }
    let waited = Instant::now();
    while waited.elapsed() < CATCH_UP
        && !histories
            .iter()
            .filter_map(|it| it.ending.as_ref())
            .all(|it| world.has_heard_the_end_of(&it.task_id))
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let audit = fleet.verify_audit().await.err().map(|it| it.to_string());
    let seen = world.seen.lock();
    let mut violations = check::violations(&histories, &seen);
    violations.extend(audit);
    let mut endings = BTreeMap::new();
    histories.iter().filter_map(|it| it.ending.as_ref()).for_each(|it| {
        *endings.entry(format!("{} {}", it.state, it.reason).trim().into()).or_default() += 1
    });
    let (effects, kept_in) = (
        seen.effects.values().map(Vec::len).sum(),
        (!violations.is_empty()).then(|| fleet.keep_files()),
    );
    Ok(Report {
        seconds: began.elapsed().as_secs(),
        tasks: histories.len(),
        faults,
        endings,
        effects,
        violations,
        kept_in,
    })
}

/// A port for a server that must come back on the same one. It is below those that the system hands
/// out, so no connection takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 10_000
            + ((std::process::id() % 100 * 200 + TAKEN.fetch_add(1, SeqCst)) % 20_000) as u16;
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Sends a signal to a process.
pub fn signal(id: u32, signal: rustix::process::Signal) -> Result {
    Ok(rustix::process::kill_process(
        rustix::process::Pid::from_raw(id as i32).ok_or("there is no such process")?,
        signal,
    )?)
}

async fn serve(routes: axum::Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(
            axum::serve::ListenerExt::tap_io(listener, |it| drop(it.set_nodelay(true))),
            routes,
        )
        .into_future(),
    );
    Ok(url)
}

fn http() -> Result<reqwest::Client> {
    Ok(countersign_trust::http::builder().tls_certs_only([]).build()?)
}
