//! One campaign, from starting the gates to the report.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

use crate::fleet::Fleet;
use crate::requester::{Ending, History, Requester};
use crate::stand_ins::StandIns;
use crate::{Result, Settings, check, faults};

/// How long webhooks get to catch up once every task has ended.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct Report {
    pub seconds: u64,
    pub tasks: usize,
    pub faults: BTreeMap<&'static str, usize>,
    /// How many tasks ended with each state and reason.
    pub endings: BTreeMap<String, usize>,
    pub effects: usize,
    /// How many tasks ended as `OUTCOME_UNKNOWN` though their call took effect.
    pub unknown_with_effect: usize,
    pub violations: Vec<String>,
    /// Where the logs and the config are kept, after a violation.
    pub kept_in: Option<PathBuf>,
}

pub async fn run(settings: Settings) -> Result<Report> {
    let began = Instant::now();
    let stand_ins = StandIns::start(settings.seed).await?;
    let fleet = Arc::new(Fleet::start(&settings, &stand_ins.url).await?);
    let requester = Requester::new(&fleet.url, &stand_ins.url)?;
    let next = AtomicUsize::new(0);
    let enough_faults = AtomicBool::new(false);
    let clients = join_all((0..settings.clients).map(async |_| {
        let mut histories = Vec::new();
        while next.load(SeqCst) < settings.tasks || !enough_faults.load(SeqCst) {
            histories.push(requester.play(next.fetch_add(1, SeqCst), settings.seed).await);
        }
        histories
    }));
    let faults = faults::inject_all(&fleet, settings.seed, |count| {
        enough_faults.store(count >= settings.faults, SeqCst);
        count >= settings.faults && next.load(SeqCst) >= settings.tasks
    });
    let (faults, histories) = tokio::try_join!(faults, async { Ok(clients.await) })?;
    let mut histories: Vec<_> = histories.into_iter().flatten().collect();

    // What was acknowledged must still be there after every process has died once more.
    fleet.restart_all().await?;
    for history in &mut histories {
        requester.read_ending(history).await;
    }
    let waited = Instant::now();
    let has_caught_up =
        || endings(&histories).all(|ending| stand_ins.has_final_event(&ending.task_id));
    while waited.elapsed() < CATCH_UP_TIMEOUT && !has_caught_up() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let audit = fleet.verify_audit().await.err().map(|error| error.to_string());
    let observations = stand_ins.observations.lock();
    let mut violations = check::violations(&histories, &observations);
    violations.extend(audit);
    let mut counts = BTreeMap::new();
    for Ending { state, reason, .. } in endings(&histories) {
        *counts.entry(format!("{state} {reason}").trim().into()).or_default() += 1;
    }
    let effects = observations.effects.values().map(Vec::len).sum();
    let is_unknown = |ending: &Ending| ending.reason == "OUTCOME_UNKNOWN";
    let with_effect =
        histories.iter().filter(|sent| observations.effects.contains_key(&sent.number));
    let unknown_with_effect =
        with_effect.filter(|sent| sent.ending.as_ref().is_some_and(is_unknown)).count();
    let kept_in = (!violations.is_empty()).then(|| fleet.keep_files());
    Ok(Report {
        seconds: began.elapsed().as_secs(),
        tasks: histories.len(),
        faults,
        endings: counts,
        effects,
        unknown_with_effect,
        violations,
        kept_in,
    })
}

fn endings(histories: &[History]) -> impl Iterator<Item = &Ending> {
    histories.iter().filter_map(|history| history.ending.as_ref())
}
