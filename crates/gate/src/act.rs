//! Running an approved plan at most once: recheck, intent, call, result, and the wait for its effect.

use std::time::Duration;

use countersign_engine::{Effect, HandlerError, Ledger, Outcome, OutcomeRecords, Turn};
use countersign_protocol::{Timestamp, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use crate::Gate;
use crate::approval::{self, Approved, Ruling};
use crate::card::RAW_RESULT_TYPE;
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::flow::{self, Stop};
use crate::gate::Skill;
use crate::mcp::{CallError, Session};
use crate::target::Target;

/// The name of the task's one effect.
const CALL: &str = "call";
const LOCK_POLL: Duration = Duration::from_millis(200);
/// The pauses before each look at the target, and each retry of an idempotent call, once an
/// answer has been lost.
const RECOVERY: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

/// What came of the call. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Called {
    /// The tool's result, or what a read found in its place.
    Answered(Value),
    /// The tool reported an error.
    Failed(String),
}

pub(crate) async fn run(
    gate: &Gate,
    turn: &Turn,
    case: &Case,
    approved: Approved<'_>,
) -> Result<Outcome, Stop> {
    let (plan, ledger) = (approved.plan(), Ledger::new(turn));
    let skill = flow::skill_of(gate, plan)?;
    let (target, session, called_at) = loop {
        let mut target = free_target(turn, skill, case).await?;
        let session = skill.mcp.ready_for(&plan.tool).await?;
        skill.action.recheck(&skill.mcp, plan).await?;
        // Those reads took time, and an approval does not outlast its plan.
        let now = Timestamp::now();
        approval::check_unexpired(plan, now)?;
        let intent = Case { called_at: Some(now), ..case.clone() };
        if ledger
            .intend(CALL, intent.to_saved(), target.lock(plan, skill.action.abandons(plan)))
            .await?
        {
            break (target, session, now);
        }
    };
    tracing::info!(skill = plan.skill, tool = plan.tool, digest = plan.digest(), "making the call");
    let acting = Acting { gate, turn, skill, case, called_at };
    let called = match call(&session, &approved, turn).await {
        Ok(called) => Ok(called),
        Err(lost) => acting.recover(lost).await,
    };
    acting.finish(&target, called).await
}

/// Goes on from an intent that an earlier attempt committed.
pub(crate) async fn resume(gate: &Gate, turn: &Turn, case: Case) -> Result<Outcome, Stop> {
    const RESTARTED: &str = "The gate was restarted during the call";
    let ledger = Ledger::new(turn);
    // A restart withdraws the artifacts of the attempt that it cut off.
    turn.artifact(flow::plan_artifact(gate, &case.plan)).await?;
    let skill = flow::skill_of(gate, &case.plan)
        .map_err(|stale| Ending::unknown(format!("{RESTARTED}. {}", stale.text)))?;
    let target = Target::read(&ledger, skill, &case.plan).await?;
    let acting =
        Acting { gate, turn, skill, case: &case, called_at: case.called_at.unwrap_or_default() };
    let called = match ledger.earlier(CALL) {
        Some(Effect::Done(called)) => Ok(Called::deserialize(called).map_err(HandlerError::from)?),
        _ => acting.recover(RESTARTED.into()).await,
    };
    acting.finish(&target, called).await
}

/// Waits for any other change to the target to end. The task can still be canceled meanwhile.
async fn free_target(turn: &Turn, skill: &Skill, case: &Case) -> Result<Target, Stop> {
    let mut announced = false;
    loop {
        let target = Target::read(&Ledger::new(turn), skill, &case.plan).await?;
        target.refuse_repeat(&case.plan, case.changes_seen)?;
        if !target.is_locked() {
            return Ok(target);
        }
        if Timestamp::now() >= case.plan.expires_at {
            return Err(Ending::new(
                Reason::TargetBusy,
                "Another change held the target until this plan expired",
            )
            .into());
        }
        if !std::mem::replace(&mut announced, true) {
            turn.progress("Waiting for another change to this target to end.").await?;
        }
        sleep(LOCK_POLL).await;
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
    case: &'a Case,
    called_at: Timestamp,
}

impl Acting<'_> {
    /// Finding no effect does not show that nothing ran, so only an idempotent call is made again.
    async fn recover(&self, lost: String) -> Result<Called, Ending> {
        let Self { skill, case, .. } = self;
        for pause in
            RECOVERY.into_iter().filter(|_| skill.idempotent || skill.action.can_reconcile())
        {
            sleep(pause).await;
            if let Some(found) = skill.action.reconcile(&skill.mcp, &case.plan).await {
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
    async fn retry(&self) -> Option<Called> {
        let Self { skill, case, .. } = self;
        let session = skill.mcp.ready_for(&case.plan.tool).await.ok()?;
        skill.action.recheck(&skill.mcp, &case.plan).await.ok()?;
        let Ok(Ruling::Run(approved)) = approval::rule(self.gate, case, Timestamp::now()) else {
            return None;
        };
        tracing::info!("making the idempotent call again");
        call(&session, &approved, self.turn).await.ok()
    }

    async fn finish(
        &self,
        target: &Target,
        called: Result<Called, Ending>,
    ) -> Result<Outcome, Stop> {
        let Self { gate, turn, skill, case: Case { plan, .. }, called_at } = self;
        let result = match called {
            Ok(called) => {
                let stored = gate.secrets.scrub(json::to_value(&called));
                Ledger::new(turn).result(CALL, stored).await?;
                match called {
                    Called::Answered(answer) => {
                        skill.action.follow(&skill.mcp, plan, answer, *called_at, turn).await
                    }
                    Called::Failed(error) => {
                        Err(skill.action.explain_error(&skill.mcp, plan, error).await)
                    }
                }
            }
            Err(unknown) => Err(unknown),
        };
        let unlock = target.unlock(plan, result.as_ref().err(), Timestamp::now());
        let outcome = match result {
            Ok(result) => self.complete(gate.secrets.scrub(result)),
            Err(ending) => ending.into_outcome(&gate.secrets),
        };
        Ok(unlock.into_iter().fold(outcome, Outcome::with_record))
    }

    /// A result is labelled with its skill's type only if it fits that type's schema.
    fn complete(&self, result: Value) -> Outcome {
        let typed = [result.get("structuredContent"), Some(&result)]
            .into_iter()
            .flatten()
            .find(|it| self.skill.result.is_valid(it));
        let (data, media_type) = match typed {
            Some(typed) => (typed.clone(), self.skill.result_type()),
            None => (result, RAW_RESULT_TYPE.into()),
        };
        tracing::info!("the request completed");
        Outcome::complete(flow::artifact("result", data, &media_type, &self.case.plan))
    }
}
