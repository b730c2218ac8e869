//! The last steps before a call: its checks, and its intent, which stands only while they are fresh.

use std::time::Duration;

use countersign_engine::gate_api::{CheckTime, IntentLog, Turn};
use countersign_engine::store::RecordWrite;
use countersign_protocol::Timestamp;

use crate::case::Case;
use crate::ending::Ending;
use crate::guard::Guards;
use crate::skill::Skill;
use crate::stop::Stop;
use crate::{Gate, Plan};

const STORE_RETRY: Duration = Duration::from_millis(200);

/// Reads the plan's preconditions again, and says when that ended.
///
/// A round of reads that takes long may have been a stall of this process, with the answers going
/// stale meanwhile. It counts only once another round shows that the server is that slow.
pub(crate) async fn recheck(skill: &Skill, plan: &Plan) -> Result<CheckTime, Ending> {
    let mut usual = Duration::ZERO;
    loop {
        let began = CheckTime::now();
        skill.action.recheck(&skill.mcp, plan).await?;
        let (ended, took) = (CheckTime::now(), began.age());
        if took <= usual + CheckTime::LIFE / 2 {
            return Ok(ended);
        }
        usual = took;
    }
}

pub(crate) struct Intent<'a> {
    /// The name of the effect.
    pub name: &'a str,
    pub checked: CheckTime,
    pub guards: &'a Guards<'a>,
    /// The writes that take the target's lock, and those that give it back as it was.
    pub lock: Vec<RecordWrite>,
    pub unlock: Vec<RecordWrite>,
}

#[derive(PartialEq)]
pub(crate) enum Standing {
    /// The call must begin now.
    Stands,
    /// A guard or the target has changed since it was read, and nothing was written.
    Conflict,
    /// The checks were too old. Whatever was written has been taken back.
    Stale,
}

impl Intent<'_> {
    /// Counts the call in `case`, if the intent stands.
    pub async fn commit(
        self,
        gate: &Gate,
        turn: &Turn,
        case: &mut Case,
        now: Timestamp,
    ) -> Result<Standing, Stop> {
        let (Self { name, checked, guards, lock, unlock }, ledger) = (self, IntentLog::new(turn));
        if checked.is_stale() {
            return Ok(Standing::Stale);
        }
        let called =
            Case { called_at: case.called_at.or(Some(now)), calls: case.calls + 1, ..case.clone() };
        let records: Vec<_> = guards.reserve(now).chain(lock).collect();
        if !ledger.intend(name, called.to_saved(), records).await? {
            return Ok(Standing::Conflict);
        }
        case.unstored = None;
        if !checked.is_stale() {
            (case.called_at, case.calls) = (called.called_at, called.calls);
            return Ok(Standing::Stands);
        }
        tracing::warn!(age = ?checked.age(), "the checks are too old, so the call is not made on them");
        loop {
            // Giving up here would leave an intent that the next attempt must take for a call.
            let records = match guards.release(gate, now).await {
                Ok(released) => [released, unlock.clone()].concat(),
                Err(error) if error.is_outage() => {
                    tokio::time::sleep(STORE_RETRY).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if ledger.withdraw(name, case.to_saved(), records).await? {
                return Ok(Standing::Stale);
            }
        }
    }
}
