//! Step 6: the last checks, and the intent. Next is `call`.
//!
//! The intent is a commit that says "this call is about to be made". It takes the target's lock and
//! counts the change in the guards, and in its grant if it has one. From then on the task cannot be
//! canceled, and a restart does not make the call again. The call must begin within
//! [`CheckTime::LIFE`] of the checks; if the commit takes longer, the intent is withdrawn. So is
//! that of a call that never reaches its tool.

use std::time::Duration;

use countersign_backend::{Freshness, Session};
use countersign_engine::gate_api::store::RecordWrite;
use countersign_engine::gate_api::{CheckTime, HandOver};
use countersign_protocol::Timestamp;
use tokio::time::sleep;

use super::context::{Context, LOCK_POLL, Stop};
use super::conversation;
use super::plan::{freshness_for_new, read_target_names};
use crate::model::{Ending, Reason};
use crate::records;
use crate::records::guard_counts::GuardCounts;
use crate::records::target::Target;
use crate::rules::ruling::{self, Ruling};
use crate::rules::{Approved, Case, Seats};

/// The name under which the engine keeps the first intent, and then the call's result.
pub(crate) const EFFECT: &str = "call";
const STORE_RETRY: Duration = Duration::from_millis(200);

pub(super) enum Next<'a> {
    Call(Box<Intended<'a>>),
    /// A guard, a change of rights or the end of a grant has opened these seats since `decide`.
    /// Nothing was committed.
    Wait(Seats),
}

/// A call whose intent is on disk. It must be made at once.
pub(super) struct Intended<'a> {
    pub approved: Approved,
    pub session: Session,
    /// With the lock held.
    pub target: Target,
    pub intent: Intent<'a>,
}

/// An intent, with what it takes to withdraw it.
pub(super) struct Intent<'a> {
    name: String,
    guards: GuardCounts<'a>,
    /// When the guards counted the change.
    at: Timestamp,
    /// The writes that put the target back as it was.
    unlock: Vec<RecordWrite>,
}

/// Waits for the target to be free, checks everything again, and commits the intent.
pub(super) async fn commit_first<'a>(
    context: Context<'a>,
    case: &mut Case,
    is_new: bool,
) -> Result<Next<'a>, Stop> {
    let Context { gate, skill, plan, .. } = context;
    // A plan from an earlier turn needs its target's names read again: the target may have been
    // renamed meanwhile, and a plan from store format 1 has only the name that its requester used.
    if !is_new {
        let known = case.target_names.as_ref().map(|names| &names.id).or(plan.target.as_ref());
        case.target_names = read_target_names(skill, known.map(String::as_str)).await?;
    }
    let freshness = if is_new { freshness_for_new(skill) } else { Freshness::Current };
    'recheck: loop {
        let target = wait_for_target(context, case).await?;
        let sending = conversation::wait_to_send(context).await?;
        let session = open_session(context, freshness).await?;
        let checked = recheck_facts(context).await?;
        // Those steps took time, so the ruling is made again. The intent lands only if the guards
        // and the target are still as they were read.
        loop {
            let guards = gate.read_guards(case, plan).await?;
            let now = Timestamp::now();
            let approved = match ruling::rule(&gate.rules(), case, plan, &guards.usage(), now)? {
                Ruling::Run(approved) => approved,
                Ruling::Wait(open) => return Ok(Next::Wait(open)),
            };
            let mut locked = target.clone();
            let mut lock = locked.lock(skill.action.abandons(plan));
            lock.extend(sending.clone());
            let intent = Intent { name: EFFECT.into(), guards, at: now, unlock: target.restore() };
            match intent.commit(context, case, checked, lock).await? {
                IntentStatus::Committed => {
                    let intended = Intended { approved, session, target: locked, intent };
                    return Ok(Next::Call(Box::new(intended)));
                }
                // The turn runs again from the top, so the deadline and the lease are checked too.
                IntentStatus::TooLate => return Err(HandOver.into()),
                IntentStatus::Conflict
                    if !sending.is_empty() || target.has_changed(gate.store()).await? =>
                {
                    continue 'recheck;
                }
                IntentStatus::Conflict => {}
            }
        }
    }
}

/// Commits the intent to repeat an idempotent call whose answer was lost. That needs all that the
/// first call did, except the lock, which this task still holds. `None` if anything stands in the
/// way.
pub(super) async fn commit_retry(
    context: Context<'_>,
    case: &mut Case,
) -> Option<(Session, Approved)> {
    let Context { gate, skill, plan, .. } = context;
    let session = open_session(context, Freshness::Current).await.ok()?;
    let checked = recheck_facts(context).await.ok()?;
    let guards =
        gate.read_guards(case, plan).await.ok().filter(|_| !skill.shadow)?.without_counts();
    // A retry that is refused leaves the case as the first call had it.
    let (mut retried, now) = (case.clone(), Timestamp::now());
    let ruling = ruling::rule(&gate.rules(), &mut retried, plan, &guards.usage(), now);
    let Ok(Ruling::Run(approved)) = ruling else { return None };
    let name = format!("{EFFECT} {}", retried.calls + 1);
    let intent = Intent { name, guards, at: now, unlock: Vec::new() };
    let status = intent.commit(context, &mut retried, checked, Vec::new()).await.ok()?;
    if status != IntentStatus::Committed {
        return None;
    }
    *case = retried;
    Some((session, approved))
}

/// Waits for any other change to the target to end. The task can still be canceled meanwhile.
async fn wait_for_target(context: Context<'_>, case: &Case) -> Result<Target, Stop> {
    let mut has_said_so = false;
    loop {
        let target = context.read_target(case).await?;
        target.refuse_repeat(case.changes_seen)?;
        if !target.is_locked() && (context.skill.action.overtakes() || !target.is_rolling_out()) {
            return Ok(target);
        }
        if context.plan.has_expired(Timestamp::now()) {
            let text = "Another change held the target until this plan expired";
            return Err(Ending::new(Reason::TargetBusy, text).into());
        }
        if !std::mem::replace(&mut has_said_so, true) {
            context.turn.progress("Waiting for another change to this target to end.").await?;
        }
        context.intent_log().or_hand_over(sleep(LOCK_POLL)).await?;
    }
}

/// A session that has just answered, and whose tool is still as it was planned for. Because this
/// comes before the intent, a backend that is down ends the task with "nothing ran".
async fn open_session(context: Context<'_>, freshness: Freshness) -> Result<Session, Ending> {
    let (backend, plan) = (&context.skill.backend, context.plan);
    let unavailable = |cause: String| backend.info().unavailable(&cause);
    let session = backend.open().await.map_err(unavailable)?;
    let why_stale = match backend.list(freshness).await.map_err(unavailable)?.named(&plan.tool) {
        Some(tool) if tool.has_schema(&plan.tool_schema) => return Ok(session),
        Some(_) => "The tool's schema has changed since the plan was made".into(),
        None => format!("The {} no longer has the plan's tool", backend.info().noun),
    };
    Err(Ending::new(Reason::PlanStale, why_stale))
}

/// Reads the plan's preconditions again, and says when the reading ended.
///
/// If the reads took long, this process may have stalled after some were answered, and those
/// answers would be old. So they are repeated, until a round is quick, or about as slow as the one
/// before.
async fn recheck_facts(context: Context<'_>) -> Result<CheckTime, Ending> {
    let Context { skill, plan, .. } = context;
    let mut last_round = Duration::ZERO;
    loop {
        let began = CheckTime::now();
        skill.action.recheck(&*skill.backend, plan).await?;
        let (ended, took) = (CheckTime::now(), began.age());
        if took <= last_round + CheckTime::LIFE / 2 {
            return Ok(ended);
        }
        last_round = took;
    }
}

#[derive(PartialEq)]
enum IntentStatus {
    /// The call must begin now.
    Committed,
    /// A guard, a freeze, the grant or the target has changed since it was read. Nothing was
    /// written.
    Conflict,
    /// The checks are too old. If the intent was written, it has been withdrawn.
    TooLate,
}

impl Intent<'_> {
    /// `lock` has the writes that take the target's lock. If the intent is committed,
    /// `case` counts the call.
    async fn commit(
        &self,
        context: Context<'_>,
        case: &mut Case,
        checked: CheckTime,
        lock: Vec<RecordWrite>,
    ) -> Result<IntentStatus, Stop> {
        let (name, guards, now) = (&self.name, &self.guards, self.at);
        let log = context.intent_log();
        if checked.is_stale() {
            return Ok(IntentStatus::TooLate);
        }
        let called =
            Case { called_at: case.called_at.or(Some(now)), calls: case.calls + 1, ..case.clone() };
        let writes: Vec<_> = guards.add(case, now).chain(lock).collect();
        if !log.intend(name, records::case::to_saved(&called), writes).await? {
            return Ok(IntentStatus::Conflict);
        }
        // That commit has moved the payload to its own record.
        case.unstored = None;
        if !checked.is_stale() {
            (case.called_at, case.calls) = (called.called_at, called.calls);
            return Ok(IntentStatus::Committed);
        }
        let age = checked.age();
        tracing::warn!(?age, "the checks are too old, so the call is not made on them");
        self.withdraw(context, case).await?;
        Ok(IntentStatus::TooLate)
    }

    /// Withdraws the intent. `case` must be as it was before it.
    ///
    /// This does not give up in an outage. The next attempt would find an intent with no result,
    /// and would have to report that the call may have run.
    pub async fn withdraw(&self, context: Context<'_>, case: &Case) -> Result<(), Stop> {
        loop {
            let writes = match self.guards.take_back(context.gate.store(), case, self.at).await {
                Ok(taken_back) => [taken_back, self.unlock.clone()].concat(),
                Err(error) if error.is_outage() => {
                    sleep(STORE_RETRY).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let saved = records::case::to_saved(case);
            if context.intent_log().withdraw(&self.name, saved, writes).await? {
                return Ok(());
            }
        }
    }
}
