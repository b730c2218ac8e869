//! What the actors did and were told, and what reached the tools. The checker holds these against
//! the store.
//!
//! A *place* is how many records the audit trail had at some moment. It orders that moment against
//! every commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_gate::approvals::{Decision, GrantTerms};
use serde_json::{Value, json};

use crate::config::{Rules, Skill};

/// Counts the gate's processes from 1. It is also the id of a process's lease.
pub type ProcessId = u64;

#[derive(Default)]
pub struct History {
    /// By number, which is also the id of its message.
    pub requests: Vec<Request>,
    /// The rules that each process has had, each with when it took them up.
    pub rules: BTreeMap<ProcessId, Vec<(Duration, Rules)>>,
    /// The place at which the revocation of each grant was acknowledged.
    pub revoked: BTreeMap<String, usize>,
    /// For each task with a webhook, the number of the last event that it got.
    pub pushed: BTreeMap<String, u64>,
}

pub struct Request {
    pub number: usize,
    pub requester: &'static str,
    pub skill: Skill,
    pub target: String,
    pub has_webhook: bool,
    /// The tasks that its sends were answered with.
    pub task_ids: BTreeSet<String>,
    /// Every ballot that was sent, whether or not it arrived.
    pub ballots: Vec<SentBallot>,
    /// Who was told that their vote counted.
    pub counted: Vec<&'static str>,
    pub is_canceled: bool,
    /// The place at which a cancel was refused.
    pub cancel_refused: Option<usize>,
    pub looks: Vec<Look>,
    /// The calls that left a gate, whether or not they arrived.
    pub calls: Vec<Call>,
    /// How many of them did.
    pub effects: usize,
    /// Whether a gate has looked for its effect, and found it.
    pub was_found: bool,
}

pub struct SentBallot {
    pub by: &'static str,
    pub decision: Decision,
    pub digest: String,
    pub grant: Option<GrantTerms>,
}

/// A reading of the request's fact, whose answer reached a gate.
pub struct Look {
    pub by: ProcessId,
    /// The place, and the term of that process's lease, when the fact was read.
    pub place: usize,
    pub term: u64,
    pub load: u64,
    pub answered: Duration,
}

pub struct Call {
    pub by: ProcessId,
    pub at: Duration,
    pub place: usize,
    pub tool: String,
    pub arguments: Value,
}

impl Request {
    pub fn new(number: usize, requester: &'static str, skill: Skill, target: String) -> Self {
        Self {
            number,
            requester,
            skill,
            target,
            has_webhook: false,
            task_ids: BTreeSet::new(),
            ballots: Vec::new(),
            counted: Vec::new(),
            is_canceled: false,
            cancel_refused: None,
            looks: Vec::new(),
            calls: Vec::new(),
            effects: 0,
            was_found: false,
        }
    }

    pub fn input(&self) -> Value {
        json!({ "target": self.target, "request": self.number })
    }
}

impl History {
    /// The rules that a process had at any time from `from` to `to`.
    pub fn rules_between(&self, process: ProcessId, from: Duration, to: Duration) -> Vec<Rules> {
        let had = &self.rules[&process];
        let first = had.iter().rposition(|(since, _)| *since < from).unwrap_or(0);
        had[first..].iter().filter(|(since, _)| *since <= to).map(|(_, rules)| *rules).collect()
    }
}
