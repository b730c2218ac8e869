//! Part of step 2: has this caller asked for the same thing before?

use countersign_engine::gate_api::IntentLog;
use countersign_engine::gate_api::store::RecordWrite;

use super::context::Stop;
use crate::gate::Gate;
use crate::model::Plan;
use crate::records::repeats::Repeats;
use crate::settings;
use crate::skill::Skill;

/// Rejects a new plan that repeats an open request, if the config says so. Otherwise it adds a
/// warning of any earlier one, and has later plans warn of this.
///
/// That is committed here with a compare-and-swap, so that of two requests that come together, the
/// second sees the first. But where no approver would read the warning and nothing would be
/// rejected, equal requests need not take turns: the write is then returned, to go in a later
/// commit.
pub(super) async fn check(
    gate: &Gate,
    log: &IntentLog<'_>,
    skill: &Skill,
    plan: &mut Plan,
    will_wait: impl Fn(&Plan) -> bool,
) -> Result<Option<RecordWrite>, Stop> {
    let essence = skill.action.essence(plan).filter(|_| !skill.profile.read_only);
    let Some(essence) = essence else { return Ok(None) };
    let rejects = gate.repeats == settings::Repeats::Reject;
    // One caller may speak for many people, who each say "hello" in a conversation of their own. A
    // retry names the first one's conversation, or none.
    let head = log.head();
    let only_in =
        (head.has_callers_context && !head.owner.agent.is_empty()).then_some(&*head.context_id);
    let must_be_exact = rejects || will_wait(plan);
    loop {
        let repeats = Repeats::read(&gate.storage, plan, &essence).await?;
        if rejects {
            repeats.refuse_if_open(only_in)?;
        }
        if !must_be_exact || log.write(vec![repeats.add_if_unchanged(plan)]).await? {
            plan.warnings.extend(repeats.warning());
            return Ok((!must_be_exact).then(|| repeats.add(plan)));
        }
    }
}
