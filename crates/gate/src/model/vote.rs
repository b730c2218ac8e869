//! Approvers' decisions: as they are sent, and as they are stored.

use std::fmt;

use countersign_protocol::{Timestamp, json};
use countersign_trust::Identity;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::grant::GrantTerms;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Deny,
    /// Asks the requester for a corrected request.
    Return,
    /// A supervising agent passes its seat to people.
    Escalate,
}

impl Decision {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Approve => "approved",
            Self::Deny => "denied",
            Self::Return => "returned",
            Self::Escalate => "escalated",
        }
    }
}

/// How a decision reached the gate.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Console,
    /// The approvals API, which the command line uses.
    Api,
    Slack,
    /// A supervising agent's answer.
    Agent,
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(json::to_value(self).as_str().unwrap_or_default())
    }
}

/// What an approver sends. Once it is counted, it is a [`Vote`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ballot {
    pub decision: Decision,
    /// The digest of the plan that the approver saw.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    /// Asks that similar requests be approved too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantTerms>,
}

impl Ballot {
    pub fn new(decision: Decision, digest: impl Into<String>, note: Option<String>) -> Self {
        Self { decision, digest: digest.into(), note, break_glass: false, grant: None }
    }
}

/// One person's decision on one plan. This is a stored format, and receipts hold it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vote {
    pub by: String,
    pub person: String,
    pub decision: Decision,
    pub channel: Channel,
    pub digest: String,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantTerms>,
}

/// The vote in a sentence, without its note.
impl fmt::Display for Vote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let how = if self.break_glass { ", breaking glass" } else { "" };
        write!(f, "{} {} by {}{how}", self.person, self.decision.past_tense(), self.channel)?;
        self.grant.map_or(Ok(()), |terms| write!(f, ", asking for a grant {terms}"))
    }
}

/// A vote, with the identity that its voter had when casting it. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CastVote {
    pub vote: Vote,
    pub identity: Identity,
}
