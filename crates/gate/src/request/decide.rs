//! Step 3: the ruling on a plan. Next is `wait` if seats are open, and `intent` if none is.
//!
//! This reads what the ruling needs from the store. The ruling itself is `rules/ruling.rs`.

use countersign_engine::gate_api::store::RecordWrite;
use countersign_engine::gate_api::{IntentLog, Turn};
use countersign_protocol::{Artifact, Timestamp};
use countersign_trust::Inspection;

use super::context::Stop;
use crate::gate::Gate;
use crate::model::{Ending, Plan, Reason};
use crate::rules::{Case, Seats, ruling};

pub(super) enum Decided {
    /// The plan is published, and may go on to its intent, which is ruled on again.
    Proceed,
    /// A new plan's artifact is still `unpublished`, so that it lands in the same commit as the
    /// pause.
    Wait { open: Seats, unpublished: Option<Box<Artifact>> },
}

/// A new plan that is rejected here is not published. `shown` is the plan as its requester sees it.
pub(super) async fn decide(
    gate: &Gate,
    turn: &Turn,
    case: &mut Case,
    shown: Plan,
    exact: &Plan,
    unwritten: Option<RecordWrite>,
) -> Result<Decided, Stop> {
    let unpublished = case.has_never_waited.then(|| Box::new(case.plan_artifact(&shown)));
    // A plan can be a few megabytes.
    drop(shown);
    let guards = gate.read_guards(case, exact).await?;
    if case.has_never_waited {
        for outdated in guards.usage().grants.iter().filter(|grant| grant.is_for_older_tool(exact))
        {
            gate.end_grant(outdated, None, "its tool has changed").await?;
        }
    }
    let open = ruling::review(&gate.rules(), case, exact, &guards.usage(), Timestamp::now())?;
    if let Some(artifact) = &unpublished {
        let checked = Inspection::new(gate.artifacts.clone()).chunk(artifact, false, true).await;
        checked.map_err(|why| Ending::new(Reason::PlanRefused, format!("The plan {why}")))?;
    }
    if let Some(write) = unwritten {
        IntentLog::new(turn).write_soon(vec![write]).await?;
    }
    if !open.is_empty() {
        return Ok(Decided::Wait { open, unpublished });
    }
    if let Some(artifact) = unpublished {
        IntentLog::new(turn).publish_soon(*artifact).await?;
        case.mark_published();
    }
    Ok(Decided::Proceed)
}
