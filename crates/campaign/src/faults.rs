//! The schedule of faults. Two may be in force at once, where there are replicas.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select_all;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::check::MAX_EFFECT_DELAY;
use crate::fleet::{Fleet, LEASE};
use crate::{Relay, Result, signal};

const LONGEST_GAP: Duration = Duration::from_millis(600);
const LONGEST_DOWNTIME: Duration = Duration::from_millis(500);
/// How many faults pass between lost intents, the first of which is the tenth fault. They take too
/// long to be drawn at random.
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

    /// Injects the fault, and returns once it is over. `share` is how long it lasts, as a share of
    /// its longest time.
    async fn inject(self, fleet: Arc<Fleet>, index: usize, share: f64) -> Result {
        let replica = &fleet.replicas[index];
        match (self, &fleet.database) {
            (Self::Kill, _) => {
                let mut process = replica.process.lock().await;
                fleet.restart(replica, &mut process, LONGEST_DOWNTIME.mul_f64(share)).await?
            }
            // Half of these end before the lease does, and half after.
            (Self::Freeze, _) => {
                let process = replica.process.lock().await;
                let id =
                    process.as_ref().and_then(|gate| gate.id()).ok_or("the gate is not running")?;
                signal(id, Signal::STOP)?;
                sleep((LEASE * 2).mul_f64(share)).await;
                signal(id, Signal::CONT)?;
            }
            (Self::CutClients, _) => fleet.client_relay.cut(),
            (Self::RestartDatabase, Some(database)) => {
                let mut database = database.lock().await;
                database.crash()?;
                sleep((LEASE * 3 / 2).mul_f64(share)).await;
                database.resume().await?;
            }
            _ => replica.database_relay.iter().for_each(|relay| relay.cut()),
        }
        Ok(())
    }
}

/// Lets an intent commit, drops the database's response, and cuts every replica off from the
/// database until a call on that intent would be too late. False if no intent was written in time.
async fn lose_an_intent(fleet: &Fleet) -> bool {
    let relays = || fleet.replicas.iter().flat_map(|replica| &replica.database_relay);
    let losses = select_all(relays().map(Relay::drop_next_intent_response));
    let was_lost = timeout(WAIT_FOR_AN_INTENT, losses).await.is_ok();
    if was_lost {
        relays().for_each(Relay::take_down);
        sleep(MAX_EFFECT_DELAY + Duration::from_secs(1)).await;
    }
    relays().for_each(Relay::bring_up);
    was_lost
}

/// Injects faults until `is_enough` accepts their total. Once the last is over, returns how many
/// there were of each kind.
pub(crate) async fn inject_all(
    fleet: &Arc<Fleet>,
    seed: u64,
    is_enough: impl Fn(usize) -> bool,
) -> Result<BTreeMap<&'static str, usize>> {
    let mut rng = Rng::with_seed(seed);
    let mut counts = BTreeMap::new();
    let mut active = JoinSet::new();
    while !is_enough(counts.values().sum()) {
        if fleet.database.is_some() && counts.values().sum::<usize>() % LOST_INTENT_EVERY == 9 {
            std::mem::take(&mut active).join_all().await.into_iter().collect::<Result>()?;
            if lose_an_intent(fleet).await {
                *counts.entry(LOST_INTENT).or_default() += 1;
            }
        }
        if active.len() == fleet.replicas.len().min(2) {
            active.join_next().await.transpose()?.transpose()?;
        }
        // A lone gate needs time between faults, or nothing would get done.
        sleep(LONGEST_GAP.mul_f64(rng.f64()) * if fleet.replicas.len() == 1 { 4 } else { 1 }).await;
        let fault = Fault::draw(&mut rng, fleet.database.is_some());
        *counts.entry(fault.name()).or_default() += 1;
        active.spawn(fault.inject(fleet.clone(), rng.usize(..fleet.replicas.len()), rng.f64()));
    }
    active.join_all().await.into_iter().collect::<Result>().map(|()| counts)
}
