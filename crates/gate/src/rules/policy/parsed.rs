//! A policy that has been read.

use std::collections::HashMap;

use cedar_policy::{PolicyId, PolicySet};
use serde::Serialize;

use super::condition::Condition;
use crate::rules::seats::Seats;

pub struct Policy {
    pub(super) source: String,
    pub(super) rules: PolicySet,
    pub(super) details: HashMap<PolicyId, RuleDetails>,
    /// Callers and groups that it names and the config lacks.
    pub warnings: Vec<Finding>,
    /// The digest of its text.
    pub(super) version: String,
}

/// What the gate keeps of a rule beside Cedar's own form of it.
pub(super) struct RuleDetails {
    /// Its `@id`, or else its line.
    pub name: String,
    /// Where it starts in the file, in bytes.
    pub offset: usize,
    /// From its `@approval` and `@channels`.
    pub seats: Option<Seats>,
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
