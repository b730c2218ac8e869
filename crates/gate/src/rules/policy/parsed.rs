//! A policy that has been read.

use std::collections::HashMap;

use cedar_policy::{PolicyId, PolicySet};
use countersign_trust::digest;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::condition::Condition;
use super::context::NamedMembers;
use crate::model::GrantLimit;
use crate::rules::seats::Seats;

pub struct Policy {
    pub(super) source: String,
    pub(super) rules: PolicySet,
    pub(super) details: HashMap<PolicyId, RuleDetails>,
    /// Callers and groups that it names and the config lacks.
    pub warnings: Vec<Finding>,
    /// The digest of its text, and of its time zone if it has one.
    pub(super) version: String,
    pub(super) named: NamedMembers,
}

impl Policy {
    /// This policy, with `context.local` in that zone instead of UTC.
    pub fn in_time_zone(mut self, zone: TimeZone) -> Self {
        self.version = digest::of(&(&self.version, zone.iana_name()));
        self.named.zone = zone;
        self
    }

    pub(crate) fn time_zone(&self) -> &TimeZone {
        &self.named.zone
    }

    pub(crate) fn reads_time(&self) -> bool {
        self.named.now || self.named.local
    }

    pub(crate) fn allows_grants(&self) -> bool {
        self.details.values().any(|rule| rule.grant.is_some())
    }

    /// Whether it has the rule with this [digest](RuleDetails::digest).
    pub(crate) fn has_rule(&self, digest: &str) -> bool {
        self.details.values().any(|rule| rule.digest == digest)
    }
}

/// What the gate keeps of a rule beside Cedar's own form of it.
#[derive(Clone)]
pub(super) struct RuleDetails {
    /// Its `@id`, or else its line.
    pub name: String,
    /// Where it starts in the file, in bytes.
    pub offset: usize,
    /// From its `@approval` and `@channels`.
    pub seats: Option<Seats>,
    /// From its `@grant`.
    pub grant: Option<GrantLimit>,
    /// Of all that it says, and not of its comments, its layout or its place in the file.
    pub digest: String,
    pub condition: Condition,
}

/// Something wrong, or perhaps wrong, with a policy that loads.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Where the rule starts in the file, in bytes.
    #[serde(skip)]
    pub offset: usize,
    /// Whether the rule cannot work as it is written. Otherwise it may be what its author meant.
    pub error: bool,
    pub problem: String,
    pub advice: String,
}

/// The version of a policy, or of the default that applies when there is none.
pub(crate) fn version(policy: Option<&Policy>) -> &str {
    policy.map_or("default", |policy| &policy.version)
}
