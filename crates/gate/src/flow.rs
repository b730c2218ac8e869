//! The gate's handler: from a request to a plan, and from a plan to a pause or a call.

use std::ops::ControlFlow;
use std::sync::Arc;

use countersign_engine::store::RecordWrite;
use countersign_engine::{HandlerError, Ledger, Outcome, OutcomeRecords, Turn, Wake, reason};
use countersign_protocol::{Message, Timestamp};
use countersign_trust::{Identity, Inspection};
use serde_json::Value;

use crate::approval::{self, Decision, Ruling, Vote};
use crate::artifacts::plan_artifact;
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::guard::Guards;
use crate::mcp::Listing;
use crate::request::Request;
use crate::secrets::Secrets;
use crate::skill::Skill;
use crate::stop::Stop;
use crate::target::{self, Target};
use crate::{Claims, Gate, Plan, act};

struct Flow<'a> {
    gate: &'a Gate,
    turn: &'a Turn,
    /// The task's latest case. However the turn ends, its receipt is made from this.
    case: Option<Case>,
    /// What is struck from an ending's words.
    secrets: Secrets,
}

pub(crate) async fn turn(gate: Arc<Gate>, turn: Turn) -> Result<Outcome, HandlerError> {
    let case = Case::from_saved(&turn.saved()?.unwrap_or_default())?;
    let mut flow = Flow { gate: &gate, turn: &turn, case, secrets: gate.secrets.clone() };
    let outcome = match flow.advance().await {
        Ok(outcome) => outcome,
        Err(Stop::Ends(ending)) => ending.into_outcome(&flow.secrets),
        Err(Stop::Broke(error)) => return Err(error),
    };
    Ok(outcome.with_saved(flow.case.as_ref().map(Case::to_saved).unwrap_or_default()))
}

impl Flow<'_> {
    async fn advance(&mut self) -> Result<Outcome, Stop> {
        let (gate, turn) = (self.gate, self.turn);
        let Some(case) = &mut self.case else {
            return match turn.wake() {
                Wake::Expired => {
                    Err(Ending::new(Reason::ApprovalExpired, "No corrected request came in time")
                        .into())
                }
                _ => self.take_request().await,
            };
        };
        match (case.vote_to(Decision::Return), turn.wake()) {
            (Some(_), Wake::Message) => self.take_request().await,
            (Some(_), Wake::Expired) => Err(Ending::new(
                Reason::ApprovalExpired,
                "The request was returned, and no corrected one came in time",
            )
            .into()),
            (Some(vote), _) => {
                let pause = Outcome::need_input(returned(vote), ())
                    .with_reason("RETURNED")
                    .expires_in(gate.expiry);
                Ok(case
                    .claim
                    .take()
                    .map(RecordWrite::delete)
                    .into_iter()
                    .fold(pause, Outcome::with_record))
            }
            (None, _) => {
                let exact = case.exact(gate)?;
                if let Ok(skill) = gate.skill_of(&exact) {
                    self.secrets = skill.secrets_of(&exact, &gate.secrets);
                }
                if case.called_at.is_some() {
                    return act::resume(gate, turn, case, &exact).await;
                }
                pursue(gate, turn, case, &exact, false, None).await
            }
        }
    }

    async fn take_request(&mut self) -> Result<Outcome, Stop> {
        let (gate, turn) = (self.gate, self.turn);
        let (skill, input, claims) =
            match Request::read(gate, turn.message(), turn.request_metadata())
                .check(gate, turn.identity())
            {
                Ok(request) => request,
                Err(correction) => {
                    let pause =
                        Outcome::need_input(*correction, ()).with_reason(reason::INVALID_INPUT);
                    return Ok(pause.expires_in(gate.expiry));
                }
            };
        let mut exact = outline(skill, turn.identity(), input);
        (exact.task_id, exact.number) =
            (turn.task_id().into(), self.case.as_ref().map_or(1, |it| it.plan.number + 1));
        if let Some(budget) = turn.budget().filter(|budget| *budget < skill.cost) {
            let text = format!(
                "The skill costs {}, which is past the task's budget of {budget}",
                skill.cost
            );
            return Err(Ending::new(Reason::BudgetExceeded, text).into());
        }
        let opened = open(gate, skill, &mut exact, turn.identity(), claims).await;
        // Even if it failed, since a read's error can echo an argument.
        self.secrets = skill.secrets_of(&exact, &gate.secrets);
        let (mut case, listing) = opened?;
        case.votes = self.case.take().map(|earlier| earlier.votes).unwrap_or_default();
        pursue(gate, turn, self.case.insert(case), &exact, true, listing).await
    }
}

fn returned(vote: &Vote) -> Message {
    let note = vote.note.as_deref().unwrap_or_default().trim_end_matches('.');
    let text = format!(
        "{} returned the request: {note}. Send a corrected request to this task; it gets a new plan, with no votes.",
        vote.person
    );
    Message::from(text).with_metadata("planDigest", vote.digest.as_str())
}

/// As much of a plan as needs no reading.
pub(crate) fn outline(skill: &Skill, requester: &Identity, input: Value) -> Plan {
    Plan {
        requester: requester.name().into(),
        tenant: requester.tenant().into(),
        skill: skill.id.clone(),
        target: skill.action.target(&input),
        input,
        server: skill.mcp.name().into(),
        setup: skill.setup.clone(),
        shadow: skill.shadow,
        ..Plan::default()
    }
}

/// Reads the facts and completes the plan.
async fn open(
    gate: &Gate,
    skill: &Skill,
    plan: &mut Plan,
    requester: &Identity,
    claims: Claims,
) -> Result<(Case, Option<Listing>), Stop> {
    let target = Target::read(gate, skill, plan).await?;
    target.refuse_repeat(gate, plan, target.changes())?;
    skill.action.plan(&skill.mcp, plan, &target.history).await?;
    let listing = skill.mcp.pin_tool(plan).await;
    plan.created_at = Timestamp::now();
    plan.expires_at = plan.created_at + gate.expiry;
    plan.warnings.extend(target.warnings(plan.created_at));
    let mut case = Case::new(gate, skill, plan, requester.clone(), claims);
    case.changes_seen = target.changes();
    Ok((case, listing))
}

/// Runs the plan if it may run, and else pauses. A new plan is published once the policy allows it.
async fn pursue(
    gate: &Gate,
    turn: &Turn,
    case: &mut Case,
    exact: &Plan,
    is_new: bool,
    listing: Option<Listing>,
) -> Result<Outcome, Stop> {
    let guards = Guards::read(gate, case, exact).await?;
    let ruling = approval::rule(gate, case, exact, &guards, Timestamp::now())?;
    let skill = gate.skill_of(exact)?;
    if is_new {
        let checked =
            Inspection::new(gate.artifacts.clone()).chunk(&plan_artifact(case), false, true).await;
        checked.map_err(|why| Ending::new(Reason::PlanRefused, format!("The plan {why}")))?;
    }
    let prompt = match ruling {
        Ruling::Wait(prompt) => prompt,
        Ruling::Run(_) => {
            if is_new {
                turn.artifact(plan_artifact(case)).await?;
            }
            match act::run(gate, turn, case, exact, listing).await? {
                ControlFlow::Break(outcome) => return Ok(outcome),
                ControlFlow::Continue(prompt) => prompt,
            }
        }
    };
    let pause =
        Outcome::need_auth(*prompt, ()).expires_in(exact.expires_at.since(Timestamp::now()));
    if !is_new {
        return Ok(pause);
    }
    case.claim = target::claim_change(gate, &Ledger::new(turn), skill, exact).await?;
    tracing::info!(skill = exact.skill, digest = case.digest, "waiting for approval");
    Ok(pause.with_artifact(plan_artifact(case)))
}
