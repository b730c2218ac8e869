//! The ways in which a gated task ends without a result.

use countersign_engine::Outcome;
use countersign_protocol::{Message, json};
use serde::Serialize;

use crate::secrets::Secrets;

/// Bounds what a tool's error adds to a status message.
const MAX_TEXT_CHARS: usize = 2200;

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
}

/// Whether the gated call reached the tool: `metadata.ran`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ran {
    No,
    Yes,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub reason: Reason,
    pub ran: Ran,
    pub text: String,
    /// The task that already asks for, or has made, the same change.
    pub duplicate_of: Option<String>,
    /// Whether the change may yet happen, after its task has ended.
    pub may_still_land: bool,
}

impl Ending {
    /// An ending before the call.
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        let may_still_land = matches!(reason, Reason::OutcomeUnknown | Reason::ReleaseQueued);
        Self { reason, ran: Ran::No, text: text.into(), duplicate_of: None, may_still_land }
    }

    /// An ending after the tool took the call.
    pub fn after_call(reason: Reason, text: impl Into<String>) -> Self {
        Self { ran: Ran::Yes, ..Self::new(reason, text) }
    }

    pub fn unknown(text: impl Into<String>) -> Self {
        Self { ran: Ran::Unknown, ..Self::new(Reason::OutcomeUnknown, text) }
    }

    pub fn message(&self, secrets: &Secrets) -> Message {
        let verdict = match self.ran {
            Ran::No => "Nothing ran.",
            Ran::Yes => "The call was made.",
            Ran::Unknown => {
                "The call may have run, or may still arrive. Check the target before you ask again."
            }
        };
        // Secrets go before the text is cut, or a cut could leave half of one.
        let text: String = secrets.scrub_text(&self.text).chars().take(MAX_TEXT_CHARS).collect();
        let mut message =
            Message::from(format!("{}. {verdict}", text.trim_end().trim_end_matches('.')))
                .with_metadata("reason", self.reason.code())
                .with_metadata("ran", json::to_value(&self.ran));
        message
            .metadata
            .extend(self.duplicate_of.as_deref().map(|task| ("duplicateOf".into(), task.into())));
        message
    }

    pub fn into_outcome(self, secrets: &Secrets) -> Outcome {
        use Reason::*;
        let message = self.message(secrets);
        tracing::info!(reason = ?self.reason, ran = ?self.ran, "the request ended without a result");
        match self.reason {
            PolicyDenied | PolicyError | ApprovalDenied | ApprovalExpired | DuplicateRequest
            | NoHealthyRelease | UnknownRevision | UnknownContainer | NoChange | Cooldown
            | BudgetExceeded | Frozen => Outcome::reject(message),
            _ => Outcome::fail(message),
        }
    }
}
