//! Step 7: the call, and what the gate does if its answer is lost. Next is `follow`.
//!
//! A call whose answer was lost may have run. The gate reads the target to look for its effect, but
//! finding none proves nothing, so it calls again only if the skill is read-only or declared
//! idempotent. Otherwise the task ends as OUTCOME_UNKNOWN.

use std::time::Duration;

use countersign_backend::{CallError, Session};
use countersign_engine::gate_api::{Effect, IntentLog, Turn, trace};
use tokio::time::sleep;
use tracing::Instrument;

use super::context::{Context, Stop};
use super::intent::{self, EFFECT, Intended};
use crate::gate::Gate;
use crate::model::{Ending, Plan};
use crate::records::call_result::{self, CallResult};
use crate::records::target::Target;
use crate::rules::{Approved, Case};

/// The pause before each round of recovery: a look at the target, and then perhaps a retry.
const RECOVERY_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

pub(super) struct Called {
    /// With its lock held, unless an earlier attempt freed that to watch the rollout.
    pub target: Target,
    /// The error is the ending of a call whose outcome is unknown.
    pub result: Result<CallResult, Ending>,
    /// The session that took the first call, kept until the effect has been followed. Dropping it
    /// can end the backend's process, which may still be at work. Unset after a restart.
    pub session: Option<Session>,
}

pub(super) async fn make(context: Context<'_>, case: &mut Case, intended: Intended) -> Called {
    let (Intended { approved, session, target }, plan) = (intended, context.plan);
    tracing::info!(skill = plan.skill, tool = plan.tool, digest = case.digest, "making the call");
    let result = match send(context, &session, approved).await {
        Ok(result) => Ok(result),
        Err(how_lost) => recover(context, case, &how_lost).await,
    };
    Called { target, result, session: Some(session) }
}

/// Goes on from an intent that an earlier attempt committed before a restart cut it off.
pub(super) async fn resume<'a>(
    gate: &'a Gate,
    turn: &'a Turn,
    case: &mut Case,
    shown: &Plan,
    plan: &'a Plan,
) -> Result<(Context<'a>, Called), Stop> {
    const RESTARTED: &str = "The gate was restarted during the call";
    // The engine has withdrawn the artifacts of the attempt that was cut off.
    turn.artifact(case.plan_artifact(shown)).await?;
    let log = IntentLog::new(turn);
    let result_in_head = match log.earlier(EFFECT) {
        Some(Effect::Done(in_head)) => Some(in_head),
        _ => None,
    };
    let skill =
        gate.skill_of(plan).map_err(|Ending { reason, text, .. }| match result_in_head {
            Some(_) => {
                let answered =
                    "The tool answered, but the gate was restarted before it had seen the effect";
                Ending::after_call(reason, format!("{answered}. {text}"))
            }
            None => Ending::unknown(format!("{RESTARTED}. {text}")),
        })?;
    let context = Context { gate, turn, skill, plan };
    let target = context.read_target(case).await?;
    let earlier_result = match result_in_head {
        Some(in_head) => call_result::load(&gate.storage, &plan.task_id, in_head).await?,
        None => None,
    };
    let result = match earlier_result {
        Some(result) => Ok(result),
        None => recover(context, case, RESTARTED).await,
    };
    Ok((context, Called { target, result, session: None }))
}

/// The one place where the gate makes a call. The error says how the answer was lost.
async fn send(
    context: Context<'_>,
    session: &Session,
    approved: Approved,
) -> Result<CallResult, String> {
    let Context { turn, skill, plan, .. } = context;
    let (server, tool) = (&plan.server, &plan.tool);
    let span = tracing::info_span!("call tool", otel.kind = "client", server, tool);
    let call = async {
        let trace = trace::onward(turn.trace());
        skill.backend.call(session, approved, trace.as_ref()).await
    };
    match call.instrument(span).await {
        Ok(output) => Ok(CallResult::Answered(output.into_value())),
        Err(CallError::Failed(error)) => Ok(CallResult::Failed(error)),
        // The intent is on disk, so a call that was not sent is treated like any other with no
        // result.
        Err(CallError::NoAnswer(how) | CallError::NotSent(how)) => Err(how),
    }
}

async fn recover(
    context: Context<'_>,
    case: &mut Case,
    how_lost: &str,
) -> Result<CallResult, Ending> {
    let Context { skill, plan, .. } = context;
    let can_look = skill.action.can_reconcile();
    for pause in RECOVERY_PAUSES.into_iter().filter(|_| can_look || skill.idempotent) {
        sleep(pause).await;
        if let Some(found) = skill.action.reconcile(&*skill.backend, plan).await {
            tracing::info!("a read shows that the call took effect");
            return Ok(CallResult::Answered(found));
        }
        if skill.idempotent
            && let Some((session, approved)) = intent::commit_retry(context, case).await
        {
            tracing::info!("making the idempotent call again");
            // An error from a retry says nothing of the first call, so only a result counts.
            if let Ok(answered @ CallResult::Answered(_)) = send(context, &session, approved).await
            {
                return Ok(answered);
            }
        }
    }
    let looked = if can_look { ", and reading the target did not show its effect" } else { "" };
    Err(Ending::unknown(format!("{how_lost}{looked}")))
}
