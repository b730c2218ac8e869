//! Grants: approval, for a while, of requests similar to one that was approved.

use std::fmt;
use std::num::NonZeroU32;

use countersign_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use super::span::Span;

/// The grant that an approver asks for with their vote. This is a stored format, and receipts hold
/// it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GrantTerms {
    /// By default, as long as the rules allow.
    #[serde(default, rename = "for", skip_serializing_if = "Option::is_none")]
    pub length: Option<Span>,
    /// How many calls it covers after this one. By default, any number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_input: bool,
}

/// Such as "for 1h or 5 more calls, with any input".
impl fmt::Display for GrantTerms {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.uses.map(|uses| match uses.get() {
            1 => "1 more call".to_owned(),
            uses => format!("{uses} more calls"),
        });
        match (self.length, calls) {
            (Some(length), Some(calls)) => write!(f, "for {length} or {calls}")?,
            (Some(length), None) => write!(f, "for {length}")?,
            (None, Some(calls)) => write!(f, "for {calls}")?,
            (None, None) => f.write_str("for as long as the policy allows")?,
        }
        f.write_str(if self.any_input { ", with any input" } else { "" })
    }
}

/// The most that a rule's `@grant` allows. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantLimit {
    pub longest: Span,
    pub any_input: bool,
}

/// Reads `1h`, or `1h, any input`.
impl std::str::FromStr for GrantLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let widened = text.rsplit_once(',').filter(|(_, last)| last.trim() == "any input");
        let longest = widened.map_or(text, |(length, _)| length).parse()?;
        Ok(Self { longest, any_input: widened.is_some() })
    }
}

impl fmt::Display for GrantLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.longest, if self.any_input { ", any input" } else { "" })
    }
}

/// How a receipt and the audit trail name the grant that a call was made under. This is a stored
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantCitation {
    pub id: String,
    /// The task whose approvers made it.
    pub task_id: String,
    /// Their persons.
    pub granters: Vec<String>,
    pub until: Timestamp,
}

impl fmt::Display for GrantCitation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the grant {} from {}", self.id, self.granters.join(" and "))
    }
}
