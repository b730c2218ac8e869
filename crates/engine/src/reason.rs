//! The codes that the engine itself puts in a status message's `metadata.reason`.

/// The handler returned an error or panicked.
pub const AGENT_ERROR: &str = "AGENT_ERROR";
/// An artifact failed the agent's own checks.
pub const ARTIFACT_REFUSED: &str = "ARTIFACT_REFUSED";
/// The task's cost went past its budget.
pub const BUDGET_EXCEEDED: &str = "BUDGET_EXCEEDED";
/// The caller canceled the task.
pub const CANCELED: &str = "CANCELED";
/// The process crashed repeatedly while running this task, so the task was failed.
pub const CRASH_LOOP: &str = "CRASH_LOOP";
/// The task had not ended by its deadline.
pub const DEADLINE_EXCEEDED: &str = "DEADLINE_EXCEEDED";
/// The message does not have the shape that the agent reads.
pub const INVALID_INPUT: &str = "INVALID_INPUT";
/// A side effect was started, and nothing shows whether it happened.
pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";
