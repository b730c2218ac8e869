//! The schedule of faults. Two may be in force at once, where there are replicas.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::check::LATEST_EFFECT;
use crate::fleet::{Fleet, LEASE};
use crate::{Relay, Result, signal};

const LONGEST_GAP: Duration = Duration::from_millis(600);
const LONGEST_DOWNTIME: Duration = Duration::from_millis(500);
/// A lost intent takes so long that it is not drawn: it is the tenth fault, and one in this many.
const LOST_INTENT_EVERY: usize = 100;
pub const LOST_INTENT: &str = "an intent's answer lost, then an outage";
const WAIT_FOR_AN_INTENT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    CutClients,
    CutDatabase,
    RestartDatabase,
}

impl Fault {
    fn draw(rng: &mut Rng, has_database: bool) -> Self {
        match rng.u8(..if has_database { 100 } else { 70 }) {
            ..35 => Self::Kill,
            35..60 => Self::Freeze,
            60..70 => Self::CutClients,
            70..95 => Self::CutDatabase,
            _ => Self::RestartDatabase,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill -9",
            Self::Freeze => "SIGSTOP",
            Self::CutClients => "clients' connections cut",
            Self::CutDatabase => "database connections cut",
            Self::RestartDatabase => "database crashed",
        }
    }

    /// Returns once it has been mended. `share` says how long it lasts, from 0 to 1.
    async fn strike(self, fleet: Arc<Fleet>, index: usize, share: f64) -> Result {
        let replica = &fleet.replicas[index];
        match (self, &fleet.database) {
            (Self::Kill, _) => {
                fleet
                    .restart(
                        replica,
                        &mut *replica.process.lock().await,
                        LONGEST_DOWNTIME.mul_f64(share),
                    )
                    .await?
            }
            // Half of these end before the lease does, and half after.
            (Self::Freeze, _) => {
                let process = replica.process.lock().await;
                let id =
                    process.as_ref().and_then(|it| it.id()).ok_or("the gate is not running")?;
                signal(id, Signal::STOP)?;
                sleep((LEASE * 2).mul_f64(share)).await;
                signal(id, Signal::CONT)?;
            }
            (Self::CutClients, _) => fleet.front.cut(),
            (Self::RestartDatabase, Some(database)) => {
                let mut database = database.lock().await;
                database.crash()?;
                sleep((LEASE * 3 / 2).mul_f64(share)).await;
                database.resume().await?;
            }
            _ => replica.line.iter().for_each(|it| it.cut()),
        }
        Ok(())
    }
}

/// Lets an intent commit, drops its answer, and keeps the database from every replica until a call
/// made on that intent would be too late. Says whether an intent came.
async fn lose_an_intent(fleet: &Fleet) -> bool {
    let lines = || fleet.replicas.iter().flat_map(|replica| &replica.line);
    let traps = futures_util::future::select_all(lines().map(Relay::lose_the_answer_to_an_intent));
    let is_sprung = timeout(WAIT_FOR_AN_INTENT, traps).await.is_ok();
    if is_sprung {
        lines().for_each(Relay::go_away);
        sleep(LATEST_EFFECT + Duration::from_secs(1)).await;
    }
    lines().for_each(Relay::come_back);
    is_sprung
}

/// Goes on until `is_enough` says so of the count, and returns once all is mended.
pub(crate) async fn inflict(
    fleet: &Arc<Fleet>,
    seed: u64,
    is_enough: impl Fn(usize) -> bool,
) -> Result<BTreeMap<&'static str, usize>> {
    let (mut rng, mut counts, mut in_force) =
        (Rng::with_seed(seed), BTreeMap::new(), JoinSet::new());
    while !is_enough(counts.values().sum()) {
        if fleet.database.is_some() && counts.values().sum::<usize>() % LOST_INTENT_EVERY == 9 {
            std::mem::take(&mut in_force).join_all().await.into_iter().collect::<Result>()?;
            if lose_an_intent(fleet).await {
                *counts.entry(LOST_INTENT).or_default() += 1;
            }
        }
        if in_force.len() == fleet.replicas.len().min(2) {
            in_force.join_next().await.transpose()?.transpose()?;
        }
        // A lone gate needs time between faults, or nothing would get done.
        sleep(LONGEST_GAP.mul_f64(rng.f64()) * if fleet.replicas.len() == 1 { 4 } else { 1 }).await;
        let fault = Fault::draw(&mut rng, fleet.database.is_some());
        *counts.entry(fault.name()).or_default() += 1;
        in_force.spawn(fault.strike(fleet.clone(), rng.usize(..fleet.replicas.len()), rng.f64()));
    }
    in_force.join_all().await.into_iter().collect::<Result>().map(|()| counts)
}
