//! What the steps share.

use std::time::Duration;

use countersign_engine::gate_api::store::StoreError;
use countersign_engine::gate_api::{HandOver, HandlerError, IntentLog, Turn, TurnError};

use crate::gate::Gate;
use crate::model::{Ending, Plan};
use crate::records::target::Target;
use crate::rules::Case;
use crate::skill::Skill;

/// How often a task that waits for a lock looks at it again.
pub(super) const LOCK_POLL: Duration = Duration::from_millis(200);

/// One turn of a request that has a plan.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub gate: &'a Gate,
    pub turn: &'a Turn,
    pub skill: &'a Skill,
    /// With nothing masked.
    pub plan: &'a Plan,
}

impl<'a> Context<'a> {
    pub fn intent_log(self) -> IntentLog<'a> {
        IntentLog::new(self.turn)
    }

    pub async fn read_target(self, case: &Case) -> Result<Target, StoreError> {
        self.gate.read_target(self.skill, self.plan, case.target_names.as_ref()).await
    }
}

/// Why a step does not go on to the next.
pub(super) enum Stop {
    /// The task ends without a result.
    Ends(Ending),
    /// The store failed, the task was canceled, or the turn must run again, perhaps on another
    /// replica. The engine deals with each of those.
    Interrupted(HandlerError),
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::Ends(ending)
    }
}

impl From<HandlerError> for Stop {
    fn from(error: HandlerError) -> Self {
        Self::Interrupted(error)
    }
}

impl From<TurnError> for Stop {
    fn from(error: TurnError) -> Self {
        Self::Interrupted(error.into())
    }
}

impl From<HandOver> for Stop {
    fn from(error: HandOver) -> Self {
        Self::Interrupted(error.into())
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Interrupted(error.into())
    }
}
