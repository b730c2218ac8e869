//! Step 4: pausing the task. Next is `vote`.
//!
//! Each function here ends the turn. A paused task holds nothing in memory: its case and its expiry
//! timer are in its head.

use countersign_engine::gate_api::store::RecordWrite;
use countersign_engine::gate_api::{Outcome, reason, with_records};
use countersign_protocol::{Artifact, Message, Timestamp};

use super::context::{Context, Stop};
use crate::display::SEND_A_CORRECTION;
use crate::gate::Gate;
use crate::model::{Plan, Vote};
use crate::records::target::reservation;
use crate::rules::{Case, Seats};

/// Pauses in auth-required until the plan is decided or expires.
///
/// The first time that a plan waits, it reserves its change, so that approvers are not asked for
/// the same thing twice.
pub(super) async fn for_approval(
    context: Context<'_>,
    case: &mut Case,
    open: &Seats,
    unpublished: Option<Box<Artifact>>,
) -> Result<Outcome, Stop> {
    let Context { gate, skill, plan, .. } = context;
    let time_left = plan.expires_at.since(Timestamp::now());
    let pause = Outcome::need_auth(prompt(case, open), ()).expires_in(time_left);
    case.had_quorum = false;
    if case.has_never_waited {
        if plan.target.is_some() {
            let (log, preconditions) = (context.intent_log(), skill.action.preconditions(plan));
            // The outer error is the store's, and the inner one is the ending of a duplicate.
            let key = reservation::reserve(&gate.storage, &log, plan, &preconditions).await??;
            case.reservation = Some(key);
        }
        tracing::info!(skill = plan.skill, digest = case.digest, "waiting for approval");
        case.mark_published();
        case.has_never_waited = false;
    }
    Ok(match unpublished {
        Some(artifact) => pause.with_artifact(*artifact),
        None => pause,
    })
}

/// The status message of a task that waits for these seats.
pub(super) fn prompt(case: &Case, open: &Seats) -> Message {
    let Plan { summary, expires_at, .. } = &case.outline;
    let holds: String =
        case.holds.iter().map(|hold| format!(" {}.", hold.why.trim_end_matches('.'))).collect();
    let refusal = case.cached_seats.refused_by.as_ref();
    let refusal = refusal.map_or("", |_| " The policy does not allow it at this time.");
    let text = format!(
        "{summary}.{holds}{refusal} This waits for approval by {open}, until {expires_at}. \
         A message to this task cannot approve it."
    );
    Message::from(text)
        .with_metadata("reason", "APPROVAL_REQUIRED")
        .with_metadata("planDigest", case.digest.as_str())
        .with_metadata("waitingFor", open.to_string())
        .with_metadata("expiresAt", expires_at.to_string())
}

/// Pauses in input-required, because the request was malformed.
pub(super) fn for_correction(gate: &Gate, correction: Message) -> Outcome {
    Outcome::need_input(correction, ()).with_reason(reason::INVALID_INPUT).expires_in(gate.expiry)
}

/// Pauses in input-required, because an approver returned the plan. Its reservation is given up.
pub(super) fn after_return(gate: &Gate, case: &mut Case, vote: &Vote) -> Outcome {
    let note = vote.note.as_deref().unwrap_or_default().trim_end_matches('.');
    let text = format!("{} returned the request: {note}. {SEND_A_CORRECTION}", vote.person);
    let message = Message::from(text).with_metadata("planDigest", vote.digest.as_str());
    let pause = Outcome::need_input(message, ()).with_reason("RETURNED").expires_in(gate.expiry);
    with_records(pause, case.reservation.take().map(RecordWrite::delete))
}
