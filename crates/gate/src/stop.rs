//! Why a turn stops short of a result.

use countersign_engine::store::StoreError;
use countersign_engine::{HandOver, HandlerError, TurnError};

use crate::ending::Ending;

pub(crate) enum Stop {
    Ends(Ending),
    /// The store failed, the task was canceled, or the turn is handed over.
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

impl From<TurnError> for Stop {
    fn from(error: TurnError) -> Self {
        Self::Broke(error.into())
    }
}

impl From<HandOver> for Stop {
    fn from(error: HandOver) -> Self {
        Self::Broke(error.into())
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Broke(error.into())
    }
}
