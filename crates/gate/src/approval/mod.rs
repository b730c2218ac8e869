//! Approval. Only this module can make an [`Approved`], and only an `Approved` can run a plan.

mod count;
mod demand;
mod desk;
pub(crate) mod inbox;
mod quorum;
mod seats;
mod views;
mod vote;

use countersign_protocol::{Message, Timestamp};

pub(crate) use self::count::MAX_NOTE_BYTES;
pub use self::count::{Counted, Refusal};
pub(crate) use self::demand::Demand;
pub use self::desk::Desk;
pub(crate) use self::desk::waiting_case;
pub(crate) use self::quorum::{Quorum, is_requester};
pub(crate) use self::seats::{Seats, Voter};
pub use self::views::{Inbox, OBSERVE_SCOPE, Past, Story, Summary, Waiting, require_reader};
pub(crate) use self::vote::Cast;
pub use self::vote::{Ballot, Channel, Decision, Vote};
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::guard::Guards;
use crate::policy::{Judgement, Question};
use crate::{Gate, Plan};

pub const APPROVE_SCOPE: &str = "approve";

/// Proof that today's policy and guards allow this plan, and that every seat they ask for is filled.
pub(crate) struct Approved<'a>(&'a Plan);

impl<'a> Approved<'a> {
    pub fn plan(&self) -> &'a Plan {
        self.0
    }
}

pub(crate) enum Ruling<'a> {
    Run(Approved<'a>),
    /// What to tell the requester meanwhile.
    Wait(Box<Message>),
}

/// Rules on a case by today's policy, guards and rights, whatever they were when the votes came,
/// and notes the grounds in it. `exact` is the case's own plan.
pub(crate) fn rule<'a>(
    gate: &Gate,
    case: &mut Case,
    exact: &'a Plan,
    guards: &Guards,
    now: Timestamp,
) -> Result<Ruling<'a>, Ending> {
    if let Some(denial) = case.vote_to(Decision::Deny) {
        let note = denial.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        return Err(Ending::new(
            Reason::ApprovalDenied,
            format!("{} denied the request{note}", denial.person),
        ));
    }
    check_unexpired(exact, now)?;
    case.demand = Demand::unjudged(gate, case);
    let judgement = judge(gate, case, exact)?;
    case.demand.seats = judgement.seats.clone().ok();
    let open = open_seats(gate, case, judgement, guards, now)?;
    Ok(if open.is_empty() {
        Ruling::Run(Approved(exact))
    } else {
        Ruling::Wait(Box::new(prompt(case, &open)))
    })
}

/// The seats that the policy and the guards ask for and no vote fills. The case notes the grounds.
pub(crate) fn open_seats(
    gate: &Gate,
    case: &mut Case,
    judgement: Judgement,
    guards: &Guards,
    now: Timestamp,
) -> Result<Seats, Ending> {
    let Judgement { seats, rules, asking, version } = judgement;
    (case.verdict.version, case.verdict.rules, case.verdict.asking) = (version, rules, asking);
    case.verdict.rejected = seats.as_ref().err().map(|it| it.reason.code());
    let seats = seats?;
    case.verdict.seats = seats.to_string();
    case.holds = guards.holds(now)?;
    let quorum = Quorum::new(gate, case, seats);
    quorum.note_groups(case);
    Ok(quorum.open)
}

fn check_unexpired(plan: &Plan, now: Timestamp) -> Result<(), Ending> {
    if now < plan.expires_at {
        return Ok(());
    }
    Err(Ending::new(
        Reason::ApprovalExpired,
        format!("The plan expired at {}, before it was approved and started", plan.expires_at),
    ))
}

/// What today's policy says, if the skill and the requester's right to it are still there.
fn judge(gate: &Gate, case: &Case, exact: &Plan) -> Result<Judgement, Ending> {
    let skill = gate.skill_of(exact)?;
    let requester = gate
        .today(&case.requester)
        .filter(|it| it.tenant() == exact.tenant && it.has_scope(&skill.scope()));
    let requester = requester.ok_or_else(|| {
        Ending::new(Reason::PolicyDenied, "The requester no longer has the skill's scope")
    })?;
    let spellings = case.spellings.as_ref();
    let question = Question { skill, requester: &requester, plan: exact, spellings };
    Ok(question.judge(gate.rules().policy.as_ref()))
}

fn prompt(case: &Case, open: &Seats) -> Message {
    let Plan { summary, expires_at, .. } = &case.outline;
    let holds: String =
        case.holds.iter().map(|it| format!(" {}.", it.why.trim_end_matches('.'))).collect();
    Message::from(format!("{summary}.{holds} This waits for approval by {open}, until {expires_at}. A message to this task cannot approve it."))
        .with_metadata("reason", "APPROVAL_REQUIRED")
        .with_metadata("planDigest", case.digest.as_str())
        .with_metadata("waitingFor", open.to_string())
        .with_metadata("expiresAt", expires_at.to_string())
}
