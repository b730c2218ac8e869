//! The task lifecycle as pure transitions, the runner that commits them, and the `Store` trait.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.

mod agent;
mod head;
mod log;
mod outcome;
mod runner;
pub mod store;
pub mod transition;
mod turn;

pub use agent::{Agent, Definition, HandlerError};
pub use head::{Effect, Head, Owner, Wake};
pub use log::{Entry, Received};
pub use outcome::{Outcome, OutcomeRecords};
pub use runner::{Accepted, Cursor, Engine, Submission};
pub use turn::{Ledger, Turn, TurnError};

/// The codes that the engine itself puts in a status message's `metadata.reason`.
pub mod reason {
    /// The handler returned an error or panicked.
    pub const AGENT_ERROR: &str = "AGENT_ERROR";
    /// The task's cost went past its budget.
    pub const BUDGET_EXCEEDED: &str = "BUDGET_EXCEEDED";
    /// The caller canceled the task.
    pub const CANCELED: &str = "CANCELED";
    /// The task had not ended by its deadline.
    pub const DEADLINE_EXCEEDED: &str = "DEADLINE_EXCEEDED";
    /// The message does not have the shape that the agent reads.
    pub const INVALID_INPUT: &str = "INVALID_INPUT";
    /// A side effect was started, and nothing shows whether it happened.
    pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";
}
