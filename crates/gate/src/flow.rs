//! The gate's handler: from a request to a plan, and from a plan to a pause or a call.

use std::sync::Arc;

use countersign_engine::{HandlerError, Ledger, Outcome, Turn, reason};
use countersign_protocol::{Artifact, Part, Timestamp, json};
use serde_json::Value;

use crate::approval::{self, Ruling};
use crate::card::PLAN_TYPE;
use crate::case::{Case, Saved};
use crate::ending::{Ending, Reason};
use crate::gate::Skill;
use crate::request::Request;
use crate::target::{self, Target};
use crate::{Claims, Gate, Plan, act};

/// Why a turn stops short of a result.
pub(crate) enum Stop {
    Ends(Ending),
    /// The store failed, or the task was canceled.
    Broke(HandlerError),
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ends(ending)
    }
}

impl From<HandlerError> for Stop {
    fn from(error: HandlerError) -> Self {
        Self::Broke(error)
    }
}

impl From<countersign_engine::TurnError> for Stop {
    fn from(error: countersign_engine::TurnError) -> Self {
        Self::Broke(error.into())
    }
}

pub(crate) async fn turn(gate: Arc<Gate>, turn: Turn) -> Result<Outcome, HandlerError> {
    match advance(&gate, &turn).await {
        Ok(outcome) => Ok(outcome),
        Err(Stop::Ends(ending)) => Ok(ending.into_outcome(&gate.secrets)),
        Err(Stop::Broke(error)) => Err(error),
    }
}

async fn advance(gate: &Gate, turn: &Turn) -> Result<Outcome, Stop> {
    let saved = turn.saved::<Saved>()?.map(Case::from);
    let is_new = saved.is_none();
    let case = match saved {
        Some(case) if case.called_at.is_some() => return act::resume(gate, turn, case).await,
        Some(case) => case,
        None => match Request::read(gate, turn.message(), turn.request_metadata()).check(gate) {
            Ok((skill, input, claims)) => open(gate, turn, skill, input, claims).await?,
            Err(correction) => {
                return Ok(Outcome::need_input(*correction, ()).with_reason(reason::INVALID_INPUT));
            }
        },
    };
    match approval::rule(gate, &case, Timestamp::now())? {
        Ruling::Run(approved) => {
            if is_new {
                turn.artifact(plan_artifact(gate, &case.plan)).await?;
            }
            act::run(gate, turn, &case, approved).await
        }
        Ruling::Wait(prompt) => {
            let wait = case.plan.expires_at.since(Timestamp::now());
            let pause = Outcome::need_auth(*prompt, case.to_saved()).expires_in(wait);
            if !is_new {
                return Ok(pause);
            }
            target::claim_change(&Ledger::new(turn), skill_of(gate, &case.plan)?, &case.plan)
                .await?;
            tracing::info!(
                skill = case.plan.skill,
                digest = case.plan.digest(),
                "waiting for approval"
            );
            Ok(pause.with_artifact(plan_artifact(gate, &case.plan)))
        }
    }
}

async fn open(
    gate: &Gate,
    turn: &Turn,
    skill: &Skill,
    input: Value,
    claims: Claims,
) -> Result<Case, Stop> {
    let mut plan = Plan {
        task_id: turn.task_id().into(),
        number: 1,
        requester: turn.caller().into(),
        tenant: turn.tenant().into(),
        skill: skill.id.clone(),
        target: skill.action.target(&input),
        input,
        server: skill.mcp.name().into(),
        setup: skill.setup.clone(),
        ..Plan::default()
    };
    let target = Target::read(&Ledger::new(turn), skill, &plan).await?;
    target.refuse_repeat(&plan, target.changes())?;
    skill.action.plan(&skill.mcp, &mut plan, &target.history).await?;
    plan.created_at = Timestamp::now();
    plan.expires_at = plan.created_at + gate.expiry;
    plan.warnings.extend(target.warnings(plan.created_at));
    Ok(Case { plan, claims, changes_seen: target.changes(), ..Case::default() })
}

/// The skill that a plan is for, if it is still set up as it was.
pub(crate) fn skill_of<'a>(gate: &'a Gate, plan: &Plan) -> Result<&'a Skill, Ending> {
    let skill = gate
        .skills
        .get(&plan.skill)
        .filter(|skill| skill.setup == plan.setup && skill.mcp.name() == plan.server);
    skill.ok_or_else(|| {
        Ending::new(
            Reason::PlanStale,
            "The settings of the skill or of its MCP server have changed since the plan was made",
        )
    })
}

pub(crate) fn plan_artifact(gate: &Gate, plan: &Plan) -> Artifact {
    let mut shown = plan.clone();
    if let Some(skill) = gate.skills.get(&plan.skill) {
        skill.action.hide_from_requester(&mut shown);
    }
    artifact("plan", gate.secrets.scrub(json::to_value(&shown)), PLAN_TYPE, plan)
        .with_metadata("provisional", true)
}

pub(crate) fn artifact(name: &str, data: Value, media_type: &str, plan: &Plan) -> Artifact {
    Artifact::new(name, [Part::data(data).with_media_type(media_type)])
        .with_metadata("inputDigest", plan.input_digest())
        .with_metadata("planDigest", plan.digest())
}
