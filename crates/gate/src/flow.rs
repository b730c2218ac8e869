//! The gate's handler: from a request to a plan, and from a plan to a pause or a call.

use std::ops::ControlFlow;
use std::sync::Arc;

use countersign_engine::gate_api::{IntentLog, with_records, with_saved};
use countersign_engine::store::RecordWrite;
use countersign_engine::{HandlerError, Outcome, Turn, Wake, reason};
use countersign_protocol::{Message, Timestamp};
use countersign_trust::Inspection;

use crate::approval::{self, Decision, Ruling, Vote};
use crate::artifacts::plan_artifact;
use crate::case::Case;
use crate::ending::{Ending, Reason};
use crate::guard::Guards;
use crate::mcp::Listing;
use crate::payload::Payload;
use crate::planning::{self, Permitted, Planner};
use crate::request::Request;
use crate::secrets::Secrets;
use crate::stop::Stop;
use crate::{Gate, Plan, act, target};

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
    Ok(with_saved(outcome, flow.case.as_ref().map(Case::to_saved).unwrap_or_default()))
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
                Ok(with_records(pause, case.claim.take().map(RecordWrite::delete)))
            }
            (None, _) => {
                let payload = Payload::load(&*gate.storage.store, case).await?;
                let exact = payload.exact(gate)?;
                if let Ok(skill) = gate.skill_of(&exact) {
                    self.secrets = skill.secrets_of(&exact, &gate.secrets);
                }
                if case.called_at.is_some() {
                    // A restart withdraws the artifacts of the attempt that it cut off.
                    turn.artifact(plan_artifact(case, &payload.plan)).await?;
                    return act::resume(gate, turn, case, &exact).await;
                }
                pursue(gate, turn, case, payload.plan, &exact, None).await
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
        let mut exact = planning::outline(skill, turn.identity(), input);
        (exact.task_id, exact.number) =
            (turn.task_id().into(), self.case.as_ref().map_or(1, |it| it.outline.number + 1));
        if let Some(budget) = turn.budget().filter(|budget| *budget < skill.cost) {
            let text = format!(
                "The skill costs {}, which is past the task's budget of {budget}",
                skill.cost
            );
            return Err(Ending::new(Reason::BudgetExceeded, text).into());
        }
        let planner = Planner { gate, skill, requester: turn.identity(), claims };
        let planned = planner.plan(&mut exact).await;
        // Even if it failed, since a read's error can echo an argument.
        self.secrets = skill.secrets_of(&exact, &gate.secrets);
        let (case, permitted) = planned?;
        // The votes on the task's earlier plans stay on record.
        let votes = self.case.take().map(|earlier| earlier.votes).unwrap_or_default();
        let case = self.case.insert(Case { votes, ..case });
        let Permitted { shown, listing } = permitted?;
        pursue(gate, turn, case, shown, &exact, listing).await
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

/// Runs the plan if it may run, and else pauses. A new plan is published once the guards allow it.
async fn pursue(
    gate: &Gate,
    turn: &Turn,
    case: &mut Case,
    shown: Plan,
    exact: &Plan,
    listing: Option<Listing>,
) -> Result<Outcome, Stop> {
    let mut unpublished = case.is_new.then(|| plan_artifact(case, &shown));
    drop(shown);
    let guards = Guards::read(gate, case, exact).await?;
    let ruling = approval::rule(gate, case, exact, &guards, Timestamp::now())?;
    let skill = gate.skill_of(exact)?;
    if let Some(plan) = &unpublished {
        let checked = Inspection::new(gate.artifacts.clone()).chunk(plan, false, true).await;
        checked.map_err(|why| Ending::new(Reason::PlanRefused, format!("The plan {why}")))?;
    }
    let prompt = match ruling {
        Ruling::Wait(prompt) => prompt,
        Ruling::Run(_) => {
            if let Some(plan) = unpublished.take() {
                turn.artifact(plan).await?;
                case.mark_published();
            }
            match act::run(gate, turn, case, exact, listing).await? {
                ControlFlow::Break(outcome) => return Ok(outcome),
                ControlFlow::Continue(prompt) => prompt,
            }
        }
    };
    let pause =
        Outcome::need_auth(*prompt, ()).expires_in(exact.expires_at.since(Timestamp::now()));
    if case.is_new {
        case.claim = target::claim_change(gate, &IntentLog::new(turn), skill, exact).await?;
        tracing::info!(skill = exact.skill, digest = case.digest, "waiting for approval");
        case.mark_published();
        case.is_new = false;
    }
    Ok(unpublished.into_iter().fold(pause, Outcome::with_artifact))
}
