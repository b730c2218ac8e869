//! The extension that gives a task a correlation id, a deadline and a budget.

use crate::wire::Integer;
use crate::{Error, Metadata, Timestamp, json};

message! {
    /// The terms that a task runs under. A caller proposes them in its first message, and the
    /// task's metadata shows those in force.
    #[derive(Debug)]
    pub struct Terms {
        /// Ties the task to others in logs. By default the trace's id, else the task's own.
        correlation_id: String = "correlationId",
        /// When the task fails with `DEADLINE_EXCEEDED`, if it has not ended.
        deadline: Option<Timestamp> = "deadline",
        /// The cost past which the task fails with `BUDGET_EXCEEDED`, in the agent's own unit.
        budget: Option<u64> = "budget" via Integer<u64>,
        /// The cost so far. Only the agent sets this.
        cost: Option<u64> = "cost" via Integer<u64>,
    }
}

impl Terms {
    /// The extension's URI, which is also its key in metadata.
    pub const URI: &str = "urn:countersign:extension:terms:v1";

    /// Sets the correlation id.
    pub fn with_correlation_id(mut self, id: impl Into<String>) -> Self {
        self.correlation_id = id.into();
        self
    }

    /// Sets the deadline.
    pub fn with_deadline(mut self, deadline: Timestamp) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Sets the budget.
    pub fn with_budget(mut self, budget: u64) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Reads the terms from a message's or a task's metadata. Absent terms are all unset.
    pub fn read(metadata: &Metadata) -> Result<Self, Error> {
        let Some(value) = metadata.get(Self::URI) else { return Ok(Self::default()) };
        serde_path_to_error::deserialize(value).map_err(|error| {
            Error::invalid_field(format!("metadata[{}].{}", Self::URI, error.path()), error.inner())
        })
    }
}

/// Writes terms into a message's or a task's metadata, where [`Terms::read`] finds them.
pub fn write_terms(terms: &Terms, metadata: &mut Metadata) {
    metadata.insert(Terms::URI.into(), json::to_value(terms));
}
