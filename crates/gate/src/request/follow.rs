//! Step 8: committing the call's result, and waiting until its effect is live. Next is `end`.
//!
//! For most tools the answer is the effect. A deploy's answer only starts a rollout, which can take
//! long or never end. So its lock is freed with the result, and the rollout is watched without it.

use countersign_engine::gate_api::Turn;
use countersign_engine::gate_api::store::RecordWrite;
use countersign_protocol::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use super::call::Called;
use super::context::{Context, LOCK_POLL, Stop};
use super::intent::EFFECT;
use super::result;
use crate::action::{Answered, Reporter};
use crate::model::{Ending, Reason};
use crate::records::call_result::{self, CallResult};
use crate::rules::Case;

/// A tool's own error goes in the task's status, and so in its head. A longer one is kept as text.
const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) struct Followed {
    /// The task's result, not yet checked or redacted; or why there is none.
    pub result: Result<Value, Ending>,
    /// The writes that free the target's lock, if it is still held. They go in the ending's commit.
    pub unlock: Vec<RecordWrite>,
}

pub(super) async fn effect(
    context: Context<'_>,
    case: &Case,
    Called { target, result, .. }: Called,
) -> Result<Followed, Stop> {
    let Context { gate, turn, skill, plan } = context;
    let log = context.intent_log();
    let is_watched = skill.action.rolls_out() && matches!(result, Ok(CallResult::Answered(_)));
    if let Ok(result) = &result {
        let mut writes = if is_watched { target.unlock_for_rollout() } else { Vec::new() };
        let (in_head, record) = call_result::put(&gate.storage.key, &plan.task_id, result);
        writes.extend(record);
        // A rollout and an agent's task go on after the call. Any other ending is at hand.
        match is_watched || !log.head().owner.agent.is_empty() {
            true => log.result(EFFECT, in_head, writes).await?,
            false => log.result_soon(EFFECT, in_head, writes).await?,
        }
    }
    let result = match result {
        Ok(CallResult::Answered(answer)) => {
            let answered = Answered { plan, answer, called_at: case.called_at.unwrap_or_default() };
            match log.or_hand_over(skill.action.follow(&*skill.backend, answered, turn)).await? {
                Ok(live) => Ok(live),
                Err(ending) => Err(superseded_if_rolled_back(context, case, ending).await?),
            }
        }
        Ok(CallResult::Failed(error)) => {
            Err(skill.action.explain_error(&*skill.backend, plan, error).await)
        }
        Ok(CallResult::FailedWith { text, answer }) => {
            let answer = result::checked_error(gate, skill, answer).await;
            let answer = answer.filter(|answer| answer.to_string().len() <= MAX_ERROR_BYTES);
            let ending = skill.action.explain_error(&*skill.backend, plan, text).await;
            Err(Ending { answer: answer.map(Box::new), ..ending })
        }
        Err(unknown) => Err(unknown),
    };
    if !is_watched {
        let unlock = target.unlock(result.as_ref().err(), Timestamp::now());
        return Ok(Followed { result, unlock });
    }
    if result.as_ref().is_err_and(|ending| ending.may_still_land) {
        mark_may_still_land(context, case).await?;
    }
    Ok(Followed { result, unlock: Vec::new() })
}

/// Corrects "the rollout was canceled" to "a rollback replaced it", if the gate made that rollback.
/// Some rollbacks work by canceling a rollout, and the platform does not say who canceled it.
async fn superseded_if_rolled_back(
    context: Context<'_>,
    case: &Case,
    ending: Ending,
) -> Result<Ending, Stop> {
    if ending.reason == Reason::ReleaseCanceled && context.read_target(case).await?.was_overtaken()
    {
        let text = "A rollback replaced this change before it was live";
        return Ok(Ending::after_call(Reason::ReleaseSuperseded, text));
    }
    Ok(ending)
}

/// Records that this change may still land, so that later plans warn of it. It waits while another
/// task holds the lock, because that task will overwrite the target's record when it frees it.
async fn mark_may_still_land(context: Context<'_>, case: &Case) -> Result<(), Stop> {
    let log = context.intent_log();
    loop {
        let target = context.read_target(case).await?;
        if !target.is_locked() && log.write(target.mark_may_still_land(Timestamp::now())).await? {
            return Ok(());
        }
        log.or_hand_over(sleep(LOCK_POLL)).await?;
    }
}

#[async_trait::async_trait]
impl Reporter for Turn {
    async fn report(&self, news: String) {
        // The call has been made, so the wait goes on even if the news cannot be committed.
        let _ = self.progress(news).await;
    }
}
