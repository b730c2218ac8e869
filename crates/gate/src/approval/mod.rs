//! Approval. Only this module can make an [`Approved`], and only an `Approved` can run a plan.

mod desk;
mod seats;

use countersign_protocol::{Message, Timestamp};
use countersign_trust::Identity;
use serde::{Deserialize, Serialize};

pub use self::desk::{Ballot, Counted, Desk, Inbox, Refusal, Summary, Waiting};
pub(crate) use self::seats::Seats;
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::{Gate, Plan, flow};

const APPROVE_SCOPE: &str = "approve";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Deny,
}

/// One person's decision on one plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub by: String,
    pub decision: Decision,
    pub digest: String,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// Proof that today's policy allows this plan, and that every seat it asks for is filled.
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

/// Rules on a case by today's policy and today's rights, whatever they were when the votes came.
pub(crate) fn rule<'a>(gate: &Gate, case: &'a Case, now: Timestamp) -> Result<Ruling<'a>, Ending> {
    if let Some(denial) = case.votes.iter().find(|vote| vote.decision == Decision::Deny) {
        let note = denial.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        return Err(Ending::new(
            Reason::ApprovalDenied,
            format!("{} denied the request{note}", denial.by),
        ));
    }
    check_unexpired(&case.plan, now)?;
    let open = seats(gate, &case.plan)?.left_open_by(&approvers(gate, case));
    Ok(if open.is_empty() {
        Ruling::Run(Approved(&case.plan))
    } else {
        Ruling::Wait(Box::new(prompt(gate, &case.plan, &open)))
    })
}

pub(crate) fn check_unexpired(plan: &Plan, now: Timestamp) -> Result<(), Ending> {
    if now < plan.expires_at {
        return Ok(());
    }
    Err(Ending::new(
        Reason::ApprovalExpired,
        format!("The plan expired at {}, before it was approved and started", plan.expires_at),
    ))
}

/// The seats that today's policy asks for.
fn seats(gate: &Gate, plan: &Plan) -> Result<Seats, Ending> {
    let skill = flow::skill_of(gate, plan)?;
    let requester = gate
        .identities
        .get(&plan.requester)
        .filter(|it| it.tenant() == plan.tenant && it.has_scope(&skill.scope()));
    let requester = requester.ok_or_else(|| {
        Ending::new(Reason::PolicyDenied, "The requester no longer has the skill's scope")
    })?;
    match &gate.policy {
        Some(policy) => policy.decide(requester, plan),
        None if skill.read_only => Ok(Seats::default()),
        None => Ok(Seats::any_one()),
    }
}

/// Those whose approval of this very plan still counts.
fn approvers<'a>(gate: &'a Gate, case: &Case) -> Vec<&'a Identity> {
    let digest = case.plan.digest();
    let approvals = case
        .votes
        .iter()
        .filter(|vote| vote.decision == Decision::Approve && vote.digest == digest);
    let entitled = |voter: &&Identity| {
        voter.has_scope(APPROVE_SCOPE)
            && voter.tenant() == case.plan.tenant
            && voter.name() != case.plan.requester
    };
    approvals.filter_map(|vote| gate.identities.get(&vote.by)).filter(entitled).collect()
}

fn prompt(gate: &Gate, plan: &Plan, open: &Seats) -> Message {
    let text = format!(
        "{}. This waits for approval by {open}, until {}. A message to this task cannot approve it.",
        plan.summary, plan.expires_at
    );
    Message::from(gate.secrets.scrub_text(&text))
        .with_metadata("reason", "APPROVAL_REQUIRED")
        .with_metadata("planDigest", plan.digest())
        .with_metadata("expiresAt", plan.expires_at.to_string())
}
