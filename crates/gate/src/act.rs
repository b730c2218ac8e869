//! Running an approved plan at most once: recheck, intent, call, result, and the wait for its effect.

use std::ops::ControlFlow;
use std::time::Duration;

use countersign_engine::gate_api::{IntentLog, with_records};
use countersign_engine::store::{Lifetime, RecordWrite};
use countersign_engine::{Effect, HandOver, HandlerError, Outcome, Turn};
use countersign_protocol::{Message, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use crate::approval::{self, Approved, Ruling};
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::guard::Guards;
use crate::intent::{self, Intent, Standing};
use crate::mcp::{CallError, Listing, Session};
use crate::skill::Skill;
use crate::stop::Stop;
use crate::target::Target;
use crate::{Gate, Plan, planning, result};

/// The name of the task's one effect.
const CALL: &str = "call";
const LOCK_POLL: Duration = Duration::from_millis(200);
/// A sealed result that is longer than this goes in a record, to keep the head small.
const MAX_RESULT_IN_HEAD: usize = 2048;
/// The pauses before each look at the target, and each retry of an idempotent call, once an
/// answer has been lost.
const RECOVERY: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

/// What came of the call. This is a stored format, and is sealed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Called {
    /// The tool's result, or what a read found in its place.
    Answered(Value),
    /// The tool reported an error.
    Failed(String),
}

fn purpose(plan: &Plan) -> String {
    format!("result of task {}", plan.task_id)
}

fn result_key(plan: &Plan) -> String {
    format!("gate/result/1/{}", plan.task_id)
}

/// Gives the task's outcome; or, if a guard or a change of rights has opened a seat, the prompt.
pub(crate) async fn run(
    gate: &Gate,
    turn: &Turn,
    case: &mut Case,
    plan: &Plan,
    mut listing: Option<Listing>,
) -> Result<ControlFlow<Outcome, Box<Message>>, Stop> {
    let skill = gate.skill_of(plan)?;
    if plan.shadow || skill.shadow {
        return Ok(ControlFlow::Break(result::shadow(case)));
    }
    // The target may have a new name, and a plan from store format 1 knows only one spelling.
    if listing.is_none() {
        let known = case.spellings.as_ref().map(|spellings| &spellings.id).or(plan.target.as_ref());
        case.spellings = planning::spell(skill, known.map(String::as_str)).await?;
    }
    let (target, session, approved) = 'recheck: loop {
        let target = free_target(gate, turn, skill, case, plan).await?;
        let session = skill.mcp.ready_for(plan, listing.take()).await?;
        let checked = intent::recheck(skill, plan).await?;
        // Those reads took time, so the ruling is made again. The intent lands only if the guards
        // and the target are still as they were read.
        loop {
            let (guards, now) = (Guards::read(gate, case, plan).await?, Timestamp::now());
            let approved = match approval::rule(gate, case, plan, &guards, now)? {
                Ruling::Run(approved) => approved,
                Ruling::Wait(prompt) => return Ok(ControlFlow::Continue(prompt)),
            };
            let mut locked = target.clone();
            let (lock, unlock) =
                (locked.lock(gate, plan, skill.action.abandons(plan)), target.restore(gate));
            let intent = Intent { name: CALL, checked, guards: &guards, lock, unlock };
            match intent.commit(gate, turn, case, now).await? {
                Standing::Stands => break 'recheck (locked, session, approved),
                // A new attempt checks everything again, the task's deadline and the lease too.
                Standing::Stale => return Err(HandOver.into()),
                Standing::Conflict if target.has_changed(gate).await? => continue 'recheck,
                Standing::Conflict => {}
            }
        }
    };
    tracing::info!(skill = plan.skill, tool = plan.tool, digest = case.digest, "making the call");
    let mut acting = Acting { gate, turn, skill, case, plan };
    let called = match call(&session, &approved, turn).await {
        Ok(called) => Ok(called),
        Err(lost) => acting.recover(lost).await,
    };
    acting.finish(&target, called).await.map(ControlFlow::Break)
}

/// Goes on from an intent that an earlier attempt committed.
pub(crate) async fn resume(
    gate: &Gate,
    turn: &Turn,
    case: &mut Case,
    plan: &Plan,
) -> Result<Outcome, Stop> {
    const RESTARTED: &str = "The gate was restarted during the call";
    let ledger = IntentLog::new(turn);
    let earlier = ledger.earlier(CALL);
    let skill = gate.skill_of(plan).map_err(|stale| match earlier {
        Some(Effect::Done(_)) => Ending::after_call(
            stale.reason,
            format!(
                "The tool answered, but the gate was restarted before it had seen the effect. {}",
                stale.text
            ),
        ),
        _ => Ending::unknown(format!("{RESTARTED}. {}", stale.text)),
    })?;
    let target = Target::read(gate, skill, plan, case.spellings.as_ref()).await?;
    let sealed = match earlier {
        Some(Effect::Done(Value::String(sealed))) => Some(sealed.clone()),
        Some(Effect::Done(_)) => {
            let record = gate.storage.store.record(&result_key(plan)).await?;
            record.map(|record| record.read()).transpose()?.map(|(_, sealed)| sealed)
        }
        _ => None,
    };
    let mut acting = Acting { gate, turn, skill, case, plan };
    let called = match sealed {
        Some(sealed) => Ok(countersign_trust::unseal(&gate.storage.key, &purpose(plan), &sealed)
            .map_err(HandlerError::from)?),
        None => acting.recover(RESTARTED.into()).await,
    };
    acting.finish(&target, called).await
}

/// Waits for any other change to the target to end. The task can still be canceled meanwhile.
async fn free_target(
    gate: &Gate,
    turn: &Turn,
    skill: &Skill,
    case: &Case,
    plan: &Plan,
) -> Result<Target, Stop> {
    let mut announced = false;
    loop {
        let target = Target::read(gate, skill, plan, case.spellings.as_ref()).await?;
        target.refuse_repeat(gate, plan, case.changes_seen)?;
        if !target.is_locked() && (skill.action.overtakes() || !target.is_rolling_out()) {
            return Ok(target);
        }
        if Timestamp::now() >= plan.expires_at {
            return Err(Ending::new(
                Reason::TargetBusy,
                "Another change held the target until this plan expired",
            )
            .into());
        }
        if !std::mem::replace(&mut announced, true) {
            turn.progress("Waiting for another change to this target to end.").await?;
        }
        IntentLog::new(turn).or_hand_over(sleep(LOCK_POLL)).await?;
    }
}

/// The error says how the answer was lost.
async fn call(session: &Session, approved: &Approved<'_>, turn: &Turn) -> Result<Called, String> {
    match session.run(approved, turn.trace()).await {
        Ok(output) => Ok(Called::Answered(output.into_value())),
        Err(CallError::Failed(error)) => Ok(Called::Failed(error)),
        Err(CallError::NoAnswer(how)) => Err(how),
    }
}

/// A task whose intent is committed.
struct Acting<'a> {
    gate: &'a Gate,
    turn: &'a Turn,
    skill: &'a Skill,
    case: &'a mut Case,
    plan: &'a Plan,
}

impl Acting<'_> {
    /// Finding no effect does not show that nothing ran, so only an idempotent call is made again.
    async fn recover(&mut self, lost: String) -> Result<Called, Ending> {
        let (skill, plan) = (self.skill, self.plan);
        for pause in
            RECOVERY.into_iter().filter(|_| skill.idempotent || skill.action.can_reconcile())
        {
            sleep(pause).await;
            if let Some(found) = skill.action.reconcile(&skill.mcp, plan).await {
                tracing::info!("a read shows that the call took effect");
                return Ok(Called::Answered(found));
            }
            // An error from a retry says nothing of the first call.
            if skill.idempotent
                && let Some(answered @ Called::Answered(_)) = self.retry().await
            {
                return Ok(answered);
            }
        }
        let looked = if skill.action.can_reconcile() {
            ", and reading the target did not show its effect"
        } else {
            ""
        };
        Err(Ending::unknown(format!("{lost}{looked}")))
    }

    /// A retry needs all that the first call did: a standing approval, and unchanged facts.
    async fn retry(&mut self) -> Option<Called> {
        let Self { gate, turn, skill, plan, .. } = *self;
        let session = skill.mcp.ready_for(plan, None).await.ok()?;
        let checked = intent::recheck(skill, plan).await.ok()?;
        let guards =
            Guards::for_retry(gate, self.case, plan).await.ok().filter(|_| !skill.shadow)?;
        let (mut again, now) = (self.case.clone(), Timestamp::now());
        let Ok(Ruling::Run(approved)) = approval::rule(gate, &mut again, plan, &guards, now) else {
            return None;
        };
        let name = &format!("{CALL} {}", again.calls + 1);
        let intent =
            Intent { name, checked, guards: &guards, lock: Vec::new(), unlock: Vec::new() };
        let standing = intent.commit(gate, turn, &mut again, now).await.ok()?;
        (standing == Standing::Stands).then(|| *self.case = again)?;
        tracing::info!("making the idempotent call again");
        call(&session, &approved, turn).await.ok()
    }

    async fn finish(
        &self,
        target: &Target,
        called: Result<Called, Ending>,
    ) -> Result<Outcome, Stop> {
        let Self { gate, turn, skill, plan, .. } = *self;
        // A rollout can take long or never end, so it is watched without the lock.
        let is_watched = skill.action.rolls_out() && matches!(called, Ok(Called::Answered(_)));
        if let Ok(called) = &called {
            self.keep(called, if is_watched { target.watch(gate, plan) } else { Vec::new() })
                .await?;
        }
        let result = match called {
            Ok(Called::Answered(answer)) => {
                let called_at = self.case.called_at.unwrap_or_default();
                let follow = skill.action.follow(&skill.mcp, plan, answer, called_at, turn);
                match IntentLog::new(turn).or_hand_over(follow).await? {
                    Err(ending) => Err(self.blame_rollback(ending).await?),
                    live => live,
                }
            }
            Ok(Called::Failed(error)) => {
                Err(skill.action.explain_error(&skill.mcp, plan, error).await)
            }
            Err(unknown) => Err(unknown),
        };
        let unlock = match (is_watched, &result) {
            (false, _) => target.unlock(gate, plan, result.as_ref().err(), Timestamp::now()),
            (true, Err(ending)) if ending.may_still_land => {
                self.note_doubt().await.map(|()| Vec::new())?
            }
            (true, _) => Vec::new(),
        };
        let secrets = skill.secrets_of(plan, &gate.secrets);
        let outcome = match result {
            Ok(result) => result::publish(gate, skill, self.case, &secrets, result).await,
            Err(ending) => ending.into_outcome(&secrets),
        };
        Ok(with_records(outcome, unlock))
    }

    /// A rollback may be made by canceling a rollout, and the platform does not say who canceled.
    async fn blame_rollback(&self, ending: Ending) -> Result<Ending, Stop> {
        let Self { gate, skill, plan, .. } = *self;
        if ending.reason == Reason::ReleaseCanceled
            && Target::read(gate, skill, plan, self.case.spellings.as_ref())
                .await?
                .was_overtaken(plan)
        {
            let text = "A rollback replaced this change before it was live";
            return Ok(Ending::after_call(Reason::ReleaseSuperseded, text));
        }
        Ok(ending)
    }

    /// Commits what came of the call.
    async fn keep(&self, called: &Called, mut records: Vec<RecordWrite>) -> Result<(), Stop> {
        let mut sealed =
            Some(countersign_trust::seal(&self.gate.storage.key, &purpose(self.plan), called));
        if let Some(long) = sealed.take_if(|sealed| sealed.len() > MAX_RESULT_IN_HEAD) {
            records.push(
                RecordWrite::put(result_key(self.plan), &long).lasting(Lifetime::UntilTaskEnds),
            );
        }
        Ok(IntentLog::new(self.turn).result(CALL, sealed.into(), records).await?)
    }

    /// Has later plans warn that this change may yet land. Only a lock's holder writes under it.
    async fn note_doubt(&self) -> Result<(), Stop> {
        let (Self { gate, skill, plan, .. }, ledger) = (self, IntentLog::new(self.turn));
        loop {
            let target = Target::read(gate, skill, plan, self.case.spellings.as_ref()).await?;
            if !target.is_locked() && ledger.write(target.doubt(gate, Timestamp::now())).await? {
                return Ok(());
            }
            ledger.or_hand_over(sleep(LOCK_POLL)).await?;
        }
    }
}
