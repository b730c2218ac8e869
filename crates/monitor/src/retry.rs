//! Whether and when an incident's request is made again. These rules are pure.

use std::time::Duration;

use crate::incident::Incident;

pub(crate) const MAX_RETRIES: u32 = 5;
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(15);
/// The gate's reasons that may go away by themselves: a stale plan, a busy target, or a platform
/// that was down. Any other reason is, or may be, a decision.
const TRANSIENT_REASONS: [&str; 4] =
    ["PLAN_STALE", "TARGET_BUSY", "FACTS_UNAVAILABLE", "TOOL_UNAVAILABLE"];

impl Incident {
    /// Whether the request ended for a transient reason, and the gate says that it never made the
    /// call.
    pub fn is_worth_retrying(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| {
            ending.ran.as_deref() == Some("no")
                && ending
                    .reason
                    .as_deref()
                    .is_some_and(|reason| TRANSIENT_REASONS.contains(&reason))
        })
    }

    /// How long after its ending the request may be made again. The pauses double, and together
    /// they fit in `recover_within`.
    pub fn retry_pause(&self, recover_within: Duration) -> Option<Duration> {
        (self.is_worth_retrying() && self.retries < MAX_RETRIES)
            .then(|| LONGEST_FIRST_PAUSE.min(recover_within / 40) * (1 << self.retries))
    }
}
