//! The ruling on a plan: run it, wait for approval, or end the task.

use countersign_backend::{Approval, Call};
use countersign_protocol::Timestamp;
use countersign_trust::digest;

use super::case::{CachedSeats, Case};
use super::granting;
use super::guards::Usage;
use super::policy::{PolicyAnswer, Question};
use super::quorum::Quorum;
use super::rulebook::Rulebook;
use super::seats::Seats;
use crate::model::{Decision, Ending, Plan, Reason};

/// Proof that today's policy and guards allow a call, and that every seat they ask for is filled,
/// by a vote or by a grant.
///
/// Only [`rule`] can make one, it cannot be cloned, and the backend's call consumes it.
pub(crate) struct Approved(Call);

impl Approval for Approved {
    fn into_call(self) -> Call {
        self.0
    }
}

pub(crate) enum Ruling {
    Run(Approved),
    /// With the seats that are still open.
    Wait(Seats),
}

/// Rules on a case by today's policy, guards and rights, whatever those were when the votes came.
/// It records its grounds in the case. `exact` is the case's plan with nothing masked.
pub(crate) fn rule(
    rules: &Rulebook,
    case: &mut Case,
    exact: &Plan,
    usage: &Usage,
    now: Timestamp,
) -> Result<Ruling, Ending> {
    let open = review(rules, case, exact, usage, now)?;
    if !open.is_empty() {
        return Ok(Ruling::Wait(open));
    }
    Ok(Ruling::Run(Approved(Call {
        tool: exact.tool.clone(),
        arguments: exact.arguments.clone(),
        // Only one of a task's plans ever reaches its tool.
        idempotency_key: exact.task_id.clone(),
        may_repeat: rules.skill_of(exact)?.idempotent,
    })))
}

/// All of a [ruling](rule) but its [`Approved`], for a caller that is not about to make the call.
/// Returns the seats that are still open, which are none if the plan may run.
pub(crate) fn review(
    rules: &Rulebook,
    case: &mut Case,
    exact: &Plan,
    usage: &Usage,
    now: Timestamp,
) -> Result<Seats, Ending> {
    if let Some(denial) = case.first_vote_with(Decision::Deny) {
        let note = denial.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let text = format!("{} denied the request{note}", denial.person);
        return Err(Ending::new(Reason::ApprovalDenied, text));
    }
    if exact.has_expired(now) {
        let expiry = exact.expires_at;
        let text = format!("The plan expired at {expiry}, before it was approved and started");
        return Err(Ending::new(Reason::ApprovalExpired, text));
    }
    let answer = ask_policy(rules, case, exact, now)?;
    open_seats(rules, case, answer, usage, now)
}

/// The seats that the policy and the guards ask for and that no vote or grant fills. It records the
/// grounds in the case.
pub(crate) fn open_seats(
    rules: &Rulebook,
    case: &mut Case,
    answer: PolicyAnswer,
    usage: &Usage,
    now: Timestamp,
) -> Result<Seats, Ending> {
    cache_seats(rules, case, Some(&answer));
    case.grounds.at = Some(now);
    case.grounds.version = answer.version;
    case.grounds.rules = answer.rules;
    case.grounds.asking = answer.asking;
    case.grounds.rejected = answer.seats.as_ref().err().map(|ending| ending.reason.code());
    case.grounds.add_groups(answer.overruled.iter().map(String::as_str));
    let seats = answer.seats?;
    case.grounds.seats = seats.to_string();
    case.holds = usage.holds(now)?;
    Ok(fill_seats(rules, case, seats, usage, now))
}

/// What is still needed of the policy's `seats` and the case's holds. It records in the case the
/// groups that are asked, and the grant, if one is of use.
pub(super) fn fill_seats(
    rules: &Rulebook,
    case: &mut Case,
    seats: Seats,
    usage: &Usage,
    now: Timestamp,
) -> Seats {
    case.grant = granting::serving(rules, case, usage.grants.iter().copied(), now);
    let quorum = Quorum::new(&rules.roster, case, seats);
    case.grant.take_if(|_| !quorum.needs_grant());
    quorum.record_groups(case);
    quorum.open
}

/// Asks today's policy, provided that the skill is unchanged and the requester may still use it.
pub(super) fn ask_policy(
    rules: &Rulebook,
    case: &Case,
    exact: &Plan,
    now: Timestamp,
) -> Result<PolicyAnswer, Ending> {
    with_question(rules, case, exact, now, |question| question.ask(rules.policy.as_deref()))
}

pub(super) fn with_question<T>(
    rules: &Rulebook,
    case: &Case,
    exact: &Plan,
    now: Timestamp,
    ask: impl FnOnce(Question) -> T,
) -> Result<T, Ending> {
    let skill = rules.skill_of(exact)?;
    let requester = rules
        .roster
        .rights_today(&case.requester)
        .filter(|today| today.tenant() == exact.tenant && skill.is_open_to(today));
    let requester = requester.ok_or_else(|| {
        Ending::new(Reason::PolicyDenied, "The requester no longer has the skill's scope")
    })?;
    let target_names = case.target_names.as_ref();
    Ok(ask(Question { skill, requester: &requester, plan: exact, target_names, now }))
}

/// `answer` is unset if the policy could not be asked.
pub(super) fn cache_seats(rules: &Rulebook, case: &mut Case, answer: Option<&PolicyAnswer>) {
    let (key, earlier) = (cache_key(rules, case), std::mem::take(&mut case.cached_seats));
    let seats = answer.and_then(|answer| answer.seats.clone().ok());
    let refusal = answer.and_then(|answer| {
        Some((answer.seats.as_ref().err()?.reason.code(), answer.rules.clone()))
    });
    // What the time has refused, it may allow again.
    let may_pass = refusal.is_some() && (earlier.key == key || rules.reads_time());
    case.cached_seats = CachedSeats {
        rulebook_version: rules.version.clone(),
        seats: seats.or(earlier.seats.filter(|_| may_pass)),
        grant: answer.and_then(|answer| answer.grant.clone()),
        refused_by: refusal,
        is_timeless: earlier.is_timeless && earlier.key == key,
        key,
    };
}

pub(super) fn cache_key(rules: &Rulebook, case: &Case) -> String {
    let is_read_only = rules.skill_of(&case.outline).ok().map(|skill| skill.read_only);
    digest::of(&(rules.policy_version(), rules.roster.rights_today(&case.requester), is_read_only))
}
