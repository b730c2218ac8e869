//! The task lifecycle as pure transitions, the runner that commits them, and the `Store` trait.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.

mod agent;
mod check_time;
mod commit_hook;
mod crashes;
pub mod gate_api;
mod head;
mod intent_log;
mod log;
mod outcome;
mod runner;
pub mod store;
pub mod trace;
pub mod transition;
mod turn;

pub use agent::{Agent, Definition, HandlerError, Restriction};
pub use check_time::CheckTime;
pub use commit_hook::{CommitHook, Observation};
pub use head::{Effect, Head, Owner, Wake};
pub use log::{ERASED, Entry, HIDDEN, Received};
pub use outcome::Outcome;
pub use runner::{Accepted, CLAIM_RETRY, Cursor, Engine, HandOver, Job, Submission};
pub use turn::{Turn, TurnError};

/// The codes that the engine itself puts in a status message's `metadata.reason`.
pub mod reason {
    /// The handler returned an error or panicked.
    pub const AGENT_ERROR: &str = "AGENT_ERROR";
    /// An artifact failed the agent's own checks.
    pub const ARTIFACT_REFUSED: &str = "ARTIFACT_REFUSED";
    /// The task's cost went past its budget.
    pub const BUDGET_EXCEEDED: &str = "BUDGET_EXCEEDED";
    /// The caller canceled the task.
    pub const CANCELED: &str = "CANCELED";
    /// The process died again and again while it ran this task, so the task was given up.
    pub const CRASH_LOOP: &str = "CRASH_LOOP";
    /// The task had not ended by its deadline.
    pub const DEADLINE_EXCEEDED: &str = "DEADLINE_EXCEEDED";
    /// The message does not have the shape that the agent reads.
    pub const INVALID_INPUT: &str = "INVALID_INPUT";
    /// A side effect was started, and nothing shows whether it happened.
    pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";
}
