//! The ways in which a gated task ends without a result.

use countersign_backend::CallError;
use countersign_protocol::json;
use serde::Serialize;
use serde_json::Value;

/// The stable code in `metadata.reason`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Reason {
    PolicyDenied,
    PolicyError,
    ApprovalDenied,
    ApprovalExpired,
    DuplicateRequest,
    NoHealthyRelease,
    UnknownRevision,
    UnknownContainer,
    NoChange,
    Cooldown,
    BudgetExceeded,
    Frozen,
    PlanRefused,
    PlanStale,
    TargetBusy,
    FactsUnavailable,
    ToolUnavailable,
    ToolError,
    AgentFailed,
    AgentRejected,
    OutcomeUnknown,
    ReleaseQueued,
    ReleaseSuperseded,
    ReleaseCanceled,
    ReleaseNotReady,
    ReleaseMismatch,
}

impl Reason {
    pub fn code(self) -> String {
        json::to_value(&self).as_str().unwrap_or_default().into()
    }

    /// Whether the task ends as rejected, because the gate, a person or an agent said no.
    /// Otherwise it ends as failed.
    pub fn is_rejection(self) -> bool {
        use Reason::*;
        match self {
            PolicyDenied | PolicyError | ApprovalDenied | ApprovalExpired | DuplicateRequest
            | NoHealthyRelease | UnknownRevision | UnknownContainer | NoChange | Cooldown
            | BudgetExceeded | Frozen | AgentRejected => true,
            PlanRefused | PlanStale | TargetBusy | FactsUnavailable | ToolUnavailable
            | ToolError | AgentFailed | OutcomeUnknown | ReleaseQueued | ReleaseSuperseded
            | ReleaseCanceled | ReleaseNotReady | ReleaseMismatch => false,
        }
    }
}

/// Whether the gated call reached the tool: `metadata.ran`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ran {
    No,
    Yes,
    /// The task's latest message did not reach its agent, but an earlier one did.
    #[serde(rename = "yes")]
    Earlier,
    Unknown,
}

impl Ran {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::No => "Nothing ran.",
            Self::Yes => "The call was made.",
            Self::Earlier => {
                "The agent has had this task's earlier messages, and may have acted on them. \
                 Nothing more was sent to it."
            }
            Self::Unknown => {
                "The call may have run, or may still arrive. Check the target before you ask again."
            }
        }
    }
}

/// Why a task ends without a result. Its text may hold a secret until `request::end` redacts it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub reason: Reason,
    pub ran: Ran,
    pub text: String,
    /// The task that already asks for, or has made, the same change.
    pub duplicate_of: Option<String>,
    /// Whether the change may yet happen, after its task has ended.
    pub may_still_land: bool,
    /// The error as an exposed backend's tool gave it, checked and redacted.
    pub answer: Option<Box<Value>>,
}

impl Ending {
    /// An ending before the call.
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        let may_still_land = matches!(reason, Reason::OutcomeUnknown | Reason::ReleaseQueued);
        let text = text.into();
        Self { reason, ran: Ran::No, text, duplicate_of: None, may_still_land, answer: None }
    }

    /// An ending after the tool took the call.
    pub fn after_call(reason: Reason, text: impl Into<String>) -> Self {
        Self { ran: Ran::Yes, ..Self::new(reason, text) }
    }

    /// An ending after an intent, with nothing to show whether the call ran.
    pub fn unknown(text: impl Into<String>) -> Self {
        Self { ran: Ran::Unknown, ..Self::new(Reason::OutcomeUnknown, text) }
    }
}

/// How a failed read ends a task that has not made its call.
impl From<CallError> for Ending {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) => Self::new(
                Reason::FactsUnavailable,
                format!("The gate could not read the target: {}", error.text),
            ),
            CallError::NotSent(how)
            | CallError::Refused(how)
            | CallError::NoAnswer(how)
            | CallError::Stopped(how) => Self::new(Reason::ToolUnavailable, how),
        }
    }
}
