//! Step 7: the call, and what the gate does if its answer is lost. Next is `follow`.
//!
//! A call whose answer was lost may have run. The gate reads the target to look for its effect, but
//! finding none proves nothing, so it calls again only if the skill is read-only or declared
//! idempotent. Otherwise the task ends as OUTCOME_UNKNOWN.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::{CallContext, CallError, Session, ToolError};
use countersign_engine::gate_api::{Effect, IntentLog, Turn, trace};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::context::{Context, Stop};
use super::intent::{self, EFFECT, Intended};
use crate::gate::Gate;
use crate::model::{Ending, Plan};
use crate::records::call_result::{self, CallResult};
use crate::records::target::Target;
use crate::rules::{Approved, Case};
use crate::skill::Skill;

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

/// The inner error is that of a call which never reached its tool. Its intent has been withdrawn.
pub(super) async fn make(
    context: Context<'_>,
    case: &mut Case,
    Intended { approved, session, target, intent }: Intended<'_>,
) -> Result<Result<Called, CallError>, Stop> {
    let (plan, caller) = (context.plan, caller(context));
    tracing::info!(skill = plan.skill, tool = plan.tool, digest = case.digest, "making the call");
    let result = match send(context, &session, approved, caller.clone()).await {
        Ok(answer) => Ok(CallResult::Answered(answer)),
        Err(CallError::Failed(ToolError { text, answer, .. })) => Ok(match answer {
            Some(answer) if context.skill.keeps_answer => CallResult::FailedWith { text, answer },
            _ => CallResult::Failed(text),
        }),
        Err(CallError::NoAnswer(how_lost)) => recover(context, case, &how_lost, caller).await,
        Err(CallError::Stopped(why)) => look_after_stop(context, why).await,
        Err(not_made) => {
            (case.called_at, case.calls) = (None, 0);
            intent.withdraw(context, case).await?;
            return Ok(Err(not_made));
        }
    };
    Ok(Ok(Called { target, result, session: Some(session) }))
}

/// Whom the call is for, and how long it may take.
fn caller(Context { gate, turn, skill, plan }: Context<'_>) -> CallContext {
    let switchboard = gate.switchboard.get().filter(|_| !skill.profile.has_secrets);
    let caller = CallContext {
        caller: Some((plan.tenant.clone(), plan.requester.clone())),
        listener: switchboard.and_then(|lines| lines.listener(turn.identity(), turn.message())),
        ..CallContext::default()
    };
    skill.context_of(plan, &gate.secrets, caller)
}

/// Goes on from an intent that an earlier attempt committed before a restart cut it off.
pub(super) async fn resume<'a>(
    gate: &'a Gate,
    turn: &'a Turn,
    skill: &'a Result<Arc<Skill>, Ending>,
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
    let skill = skill.as_deref().map_err(|Ending { reason, text, .. }| match result_in_head {
        Some(_) => {
            let answered =
                "The tool answered, but the gate was restarted before it had seen the effect";
            Ending::after_call(*reason, format!("{answered}. {text}"))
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
        None => recover(context, case, RESTARTED, caller(context)).await,
    };
    Ok((context, Called { target, result, session: None }))
}

/// The one place where the gate makes a call.
async fn send(
    context: Context<'_>,
    session: &Session,
    approved: Approved,
    caller: CallContext,
) -> Result<Value, CallError> {
    let Context { turn, skill, plan, .. } = context;
    let (server, tool) = (&plan.server, &plan.tool);
    let span = tracing::info_span!("call tool", otel.kind = "client", server, tool);
    let call = async {
        let caller = CallContext { trace: trace::onward(turn.trace()), ..caller };
        skill.backend.call(session, approved, &caller).await
    };
    let output = call.instrument(span).await?;
    Ok(if skill.keeps_answer { output } else { output.bare() }.into_value())
}

/// A call that was stopped is not made again, since it would most likely take as long.
async fn look_after_stop(context: Context<'_>, why: String) -> Result<CallResult, Ending> {
    let (action, backend) = (&context.skill.action, &*context.skill.backend);
    if let Some(how_it_stands) = action.find_unfinished(backend, context.plan).await {
        return Err(Ending::unknown(format!("{why}. {how_it_stands}")));
    }
    let found = action.reconcile(backend, context.plan).await;
    found.map(CallResult::Answered).ok_or_else(|| Ending::unknown(why))
}

async fn recover(
    context: Context<'_>,
    case: &mut Case,
    how_lost: &str,
    caller: CallContext,
) -> Result<CallResult, Ending> {
    let Context { skill, plan, .. } = context;
    let (can_look, is_idempotent) = (skill.action.can_reconcile(), skill.profile.idempotent);
    let (began, patience) = (Instant::now(), skill.backend.info().time_limit(&caller).length);
    let mut pauses = VecDeque::from(RECOVERY_PAUSES);
    while let Some(pause) = pauses.pop_front().filter(|_| can_look || is_idempotent) {
        sleep(pause).await;
        if let Some(found) = skill.action.reconcile(&*skill.backend, plan).await {
            tracing::info!("a read shows that the call took effect");
            return Ok(CallResult::Answered(found));
        }
        let is_canceled =
            caller.listener.as_ref().is_some_and(|line| line.canceled().now_or_never().is_some());
        if is_idempotent
            && !is_canceled
            && let Some((session, approved)) = intent::commit_retry(context, case).await
        {
            tracing::info!("making the idempotent call again");
            match send(context, &session, approved, caller.clone()).await {
                Ok(answer) => return Ok(CallResult::Answered(answer)),
                // The first call gets as long as it would have had, if it may still be under way.
                Err(CallError::Failed(error)) if error.may_be_busy && pauses.is_empty() => {
                    let left = patience.saturating_sub(began.elapsed());
                    pauses.extend((!left.is_zero()).then(|| left.min(pause * 2)));
                }
                Err(CallError::Stopped(why)) => return look_after_stop(context, why).await,
                // An error from a retry says nothing of the first call.
                Err(_) => {}
            }
        }
    }
    let how_lost = how_lost.trim_end_matches('.');
    let looked = if can_look { ", and reading the target did not show its effect" } else { "" };
    Err(Ending::unknown(format!("{how_lost}{looked}")))
}
