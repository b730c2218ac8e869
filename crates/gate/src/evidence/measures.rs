//! What is measured of each request. The metrics and the report both read it from audit records, so
//! the two cannot disagree.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::audit::{AuditRecord, Kind};
use crate::model::{Channel, Decision, Vote};
use crate::rules::{Case, Rulebook};

/// Stands for the skill of a task that made no plan.
pub(crate) const NO_SKILL: &str = "(none)";
/// From best to worst.
pub const OUTCOMES: [&str; 4] = ["completed", "rejected", "canceled", "failed"];

/// Part of an ending's audit record. This is a stored format: only add members that have defaults.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Measures {
    /// Unset if it never waited for approval.
    pub waited_ms: Option<u64>,
    pub worked_ms: u64,
    pub cost: u64,
    /// Its calls after the first.
    pub retries: u32,
    /// On how many of its plans people decided as a supervisor did, and otherwise.
    pub agreed: u64,
    pub disagreed: u64,
    /// The rules that asked for approval, and whether people gave it each time. Unset if no person decided.
    pub asking: Vec<String>,
    pub people_approved: Option<bool>,
}

/// Whether these votes all approve, if there are any.
fn all_approve<'a>(votes: impl Iterator<Item = &'a Vote>) -> Option<bool> {
    votes
        .filter(|it| it.decision != Decision::Escalate)
        .map(|it| it.decision == Decision::Approve)
        .reduce(|a, b| a && b)
}

impl Measures {
    pub fn of(
        rules: &Rulebook,
        case: Option<&Case>,
        waited_ms: Option<u64>,
        worked_ms: u64,
    ) -> Self {
        let mut measures = Self { waited_ms, worked_ms, ..Self::default() };
        let Some(case) = case else { return measures };
        let by = |agents: bool| {
            case.votes
                .iter()
                .map(|it| &it.vote)
                .filter(move |it| (it.channel == Channel::Agent) == agents)
        };
        for digest in by(true).map(|it| &it.digest).collect::<BTreeSet<_>>() {
            let [agents, people] = [true, false]
                .map(|agents| all_approve(by(agents).filter(|it| it.digest == *digest)));
            match agents.zip(people) {
                Some((agents, people)) if agents == people => measures.agreed += 1,
                Some(_) => measures.disagreed += 1,
                None => {}
            }
        }
        // Breaking glass says nothing of whether the rule is needed, nor does half a quorum.
        let people = all_approve(by(false).filter(|it| !it.break_glass));
        measures.people_approved =
            people.filter(|approved| !approved || case.calls > 0 || case.outline.shadow);
        measures.asking.clone_from(&case.verdict.asking);
        measures.cost = rules
            .skills
            .get(&case.outline.skill)
            .filter(|_| case.calls > 0)
            .map_or(0, |it| it.cost);
        measures.retries = case.calls.saturating_sub(1);
        measures
    }
}

/// An audit record, as far as it counts for something.
pub(crate) enum Counts<'a> {
    Ending {
        skill: &'a str,
        outcome: &'a str,
        reason: &'a str,
        measures: Measures,
    },
    Decision {
        skill: &'a str,
        decision: &'a str,
        by_person: bool,
    },
    /// With how many earlier ones got no record of their own.
    Refusal {
        omitted: u64,
    },
}

impl<'a> Counts<'a> {
    pub const KINDS: [Kind; 3] = [Kind::Ending, Kind::Decision, Kind::Refusal];

    pub fn of(record: &'a AuditRecord) -> Option<Self> {
        let skill = record.details["skill"].as_str().unwrap_or(NO_SKILL);
        match record.kind {
            Kind::Ending => {
                let measures =
                    Measures::deserialize(&record.details["measures"]).unwrap_or_default();
                Some(Self::Ending {
                    skill,
                    outcome: record.detail("state"),
                    reason: record.details["cause"].as_str().unwrap_or(record.detail("reason")),
                    measures,
                })
            }
            Kind::Decision => Some(Self::Decision {
                skill,
                decision: record.detail("decision"),
                by_person: record.detail("channel") != "agent",
            }),
            Kind::Refusal => {
                Some(Self::Refusal { omitted: record.details["omitted"].as_u64().unwrap_or(0) })
            }
            _ => None,
        }
    }
}
