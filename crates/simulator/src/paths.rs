//! The rare paths that a long run must reach. Without them, a change to the faults or the actors
//! could leave a part of the gate untried while the run still passed.

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Path {
    TurnTakenOver,
    WriteLostRace,
    WriteFencedByLease,
    IntentLostRace,
    IntentWithdrawn,
    AbandonedWriteLanded,
    MessageRepeated,
    MessageRacedItself,
    CallRepeatedIdempotently,
    LostCallReconciled,
    CallApprovedByPeople,
    CallApprovedBySupervisor,
    CallApprovedAfterEscalation,
    CallServedByGrant,
    GrantSpent,
    GrantRevoked,
    GrantLapsed,
    WaitedAgainAfterApproval,
    CancelWon,
    CancelRefusedAfterIntent,
    StreamResumed,
    PushRepeated,
    PausedTasksWeighed,
    EndedOutcomeUnknown,
    EndedPlanStale,
    EndedApprovalDenied,
    EndedApprovalExpired,
    EndedPolicyDenied,
    EndedPolicyError,
    EndedFrozen,
    EndedCooldown,
    EndedBudgetExceeded,
    EndedToolUnavailable,
}

impl Path {
    pub fn of_ending(reason: &str) -> Option<Self> {
        let name = format!("ended-{}", reason.to_lowercase().replace('_', "-"));
        Self::VARIANTS.iter().copied().find(|path| name == <&str>::from(path))
    }
}
