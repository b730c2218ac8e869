//! One request's way through the gate. Each step has a file; read them in this order.
//!
//! | Step | File | What happens | What it commits |
//! |---|---|---|---|
//! | 1 | `read` | The message becomes a skill and a valid input | |
//! | 2 | `plan` | The gate reads facts, and makes the exact call into a plan | |
//! | 3 | `decide` | Policy, guards, votes and grants say: run, wait or reject | |
//! | 4 | `wait` | The task pauses in auth-required; the turn ends | A reservation, then the pause |
//! | 5 | `vote` | The deciding vote starts a new turn, which runs step 3 again | Each vote |
//! | 6 | `intent` | Everything is checked once more, and the target is locked | The intent |
//! | 7 | `call` | The backend makes the call, once | |
//! | 8 | `follow` | The gate waits until the effect is live | The call's result |
//! | 9 | `end` | The result, or the reason that there is none, becomes the outcome | The ending |
//!
//! [`handle_turn`] runs every step but the votes, which come from `approvals` while no turn runs. A
//! request that needs no approval skips steps 4 and 5, and its plan shares the intent's commit.
//! Unless there is a rollout to watch, the call's result shares the ending's.
//!
//! A message to a fronted agent takes the same steps, with `read_message` as the first and `relay`
//! as the last two. If the agent asks something, the answer takes them all again in a later turn.
//! `conversation` keeps track of its questions.
//!
//! `commit_hook` adds audit records and inbox and outbox entries to these commits, and the receipt
//! to the last. `context` has the few types that the steps share, and `result` checks and redacts
//! what a tool returns. `repeats` finds a caller's earlier request for the same thing.
//! `direct_read` is the short way of a read that needs no task. `reconsider` wakes a waiting
//! request that needs nobody any more.

mod call;
mod commit_hook;
mod context;
mod conversation;
mod decide;
pub(crate) mod direct_read;
pub(crate) mod end;
mod follow;
pub(crate) mod intent;
pub(crate) mod plan;
pub(crate) mod read;
pub(crate) mod read_message;
pub(crate) mod reconsider;
mod relay;
mod repeats;
pub(crate) mod result;
pub(crate) mod vote;
mod wait;

use countersign_backend::CallError;
use countersign_engine::gate_api::{HandlerError, IntentLog, Outcome, Turn, with_saved};

use self::context::{Context, Stop};
use self::decide::Decided;
use self::intent::Next;
use self::plan::Planned;
use self::read::Start;
use crate::gate::Gate;
use crate::model::{Ending, Ran};
use crate::records;
use crate::redact::Secrets;
use crate::rules::Case;

/// The gate's handler. The engine runs it for each turn of a task: when a request comes, when a
/// vote or the plan's expiry wakes the task, and again if a restart cut a turn off.
pub(crate) async fn handle_turn(gate: &Gate, turn: &Turn) -> Result<Outcome, HandlerError> {
    let mut case = records::case::from_saved(&turn.saved()?.unwrap_or_default())?;
    let mut secrets = gate.secrets.clone();
    let outcome = match take_steps(gate, turn, &mut case, &mut secrets).await {
        Ok(outcome) => outcome,
        Err(Stop::Ends(mut ending)) => {
            if ending.ran == Ran::No && case.as_ref().is_some_and(|case| case.agent_task.is_some())
            {
                ending.ran = Ran::Earlier;
            }
            end::without_result(&ending, &secrets)
        }
        Err(Stop::Interrupted(error)) => return Err(error),
    };
    // The case is saved with every outcome, since the next turn or the receipt is made from it.
    Ok(with_saved(outcome, case.as_ref().map(records::case::to_saved).unwrap_or_default()))
}

/// Once there is a plan, `case` is its case, and `secrets` has its secret values too. The caller
/// needs both even if a later step fails.
async fn take_steps(
    gate: &Gate,
    turn: &Turn,
    case: &mut Option<Case>,
    secrets: &mut Secrets,
) -> Result<Outcome, Stop> {
    let agent = &IntentLog::new(turn).head().owner.agent;
    let planned = match (read::start(case.as_ref(), turn.wake())?, case) {
        (Start::Returned(vote), Some(case)) => return Ok(wait::after_return(gate, case, &vote)),
        (Start::StoredPlan, Some(case)) => plan::load(gate, case, secrets).await?,
        (_, case) if !agent.is_empty() => {
            let request = read_message::request(gate, turn, agent, case.as_ref()).await?;
            plan::make(gate, turn, request, case, secrets).await?
        }
        (_, case) => {
            read::catch_up(gate, turn.message(), turn.request_metadata()).await;
            match read::request(gate, turn.identity(), turn.message(), turn.request_metadata()) {
                Ok(request) => plan::make(gate, turn, request, case, secrets).await?,
                Err(correction) => return Ok(wait::for_correction(gate, *correction)),
            }
        }
    };
    let Planned { case, shown, exact, is_new, unwritten } = planned;
    let skill = gate.skill_of(&exact);

    let (context, mut called) = if case.called_at.is_some() {
        call::resume(gate, turn, &skill, case, &shown, &exact).await?
    } else {
        let decided = decide::decide(gate, turn, case, shown, &exact, unwritten).await?;
        let skill = skill.as_deref().map_err(Ending::clone)?;
        let context = Context { gate, turn, skill, plan: &exact };
        if let Decided::Wait { open, unpublished } = decided {
            return wait::for_approval(context, case, &open, unpublished).await;
        }
        if exact.shadow || context.skill.shadow {
            return Ok(end::in_shadow(case));
        }
        let mut may_reconnect = true;
        loop {
            let intended = match intent::commit_first(context, case, is_new).await? {
                Next::Wait(open) => return wait::for_approval(context, case, &open, None).await,
                Next::Call(intended) => *intended,
            };
            match call::make(context, case, intended).await? {
                Ok(called) => break (context, called),
                // The backend dropped the session just after the checks.
                Err(CallError::NotSent(_)) if may_reconnect => may_reconnect = false,
                Err(not_made) => return Err(Ending::from(not_made).into()),
            }
        }
    };

    let session = called.session.take();
    let followed = follow::effect(context, case, called).await?;
    match gate.fronted.get(agent) {
        Some(fronted) => relay::run(context, fronted, case, followed.result, session).await,
        None => Ok(end::after_call(context, case, followed).await),
    }
}
