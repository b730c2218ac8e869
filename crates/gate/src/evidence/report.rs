//! The activity report: what each skill did over a period. It is computed from the audit trail, so
//! it also covers tasks that retention has removed.

use std::collections::BTreeMap;

use countersign_engine::gate_api::store::{Store, StoreError};
use countersign_protocol::Timestamp;
use serde::Serialize;

use super::audit::{AuditRecord, Recent};
pub use super::measures::OUTCOMES;
use super::measures::{MeasuredEvent, Measures};
use crate::model::Reason;

/// The period is cut into this many equal steps for charts.
pub const STEPS: usize = 28;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActivityReport {
    pub since: Timestamp,
    pub until: Timestamp,
    pub skills: BTreeMap<String, SkillReport>,
    pub authorization_refusals: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkillReport {
    pub tasks: u64,
    pub outcomes: BTreeMap<String, u64>,
    pub reasons: BTreeMap<String, u64>,
    pub approval_wait: Latency,
    pub work: Latency,
    pub cost: u64,
    pub retries: u64,
    pub duplicates: u64,
    /// People's votes, by decision, and supervisors'.
    pub people: BTreeMap<String, u64>,
    pub supervisors: BTreeMap<String, u64>,
    /// The calls that were made under a grant. They count as nobody's decision.
    pub grant_uses: u64,
    /// The number of plans on which people agreed with a supervisor, and on which they disagreed.
    pub agreed: u64,
    pub disagreed: u64,
    /// The rules that asked for approval.
    pub rules: BTreeMap<String, RuleReport>,
    /// The outcomes in each step of the period.
    #[serde(skip)]
    pub steps: [BTreeMap<String, u64>; STEPS],
}

/// What people decided on the requests for which one rule asked approval.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    pub approved: u64,
    /// Denied, or returned.
    pub refused: u64,
    /// How many of the approved requests then failed.
    pub failed: u64,
    pub always_approved: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub count: usize,
    pub median_ms: u64,
    pub p95_ms: u64,
    #[serde(skip)]
    samples: Vec<u64>,
}

impl Latency {
    fn summarize(&mut self) {
        let mut samples = std::mem::take(&mut self.samples);
        samples.sort_unstable();
        let rank = |percent: usize| {
            samples
                .get((samples.len() * percent).div_ceil(100).saturating_sub(1))
                .copied()
                .unwrap_or(0)
        };
        self.count = samples.len();
        self.median_ms = rank(50);
        self.p95_ms = rank(95);
    }
}

impl std::fmt::Display for Latency {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [median, p95] = [self.median_ms, self.p95_ms].map(|millis| {
            let rounded = if millis < 10_000 { millis } else { millis / 1000 * 1000 };
            jiff::SignedDuration::from_millis(rounded as i64)
        });
        if self.count == 0 {
            f.write_str("none")
        } else {
            write!(f, "median {median:#}, 95th percentile {p95:#}")
        }
    }
}

/// Fewer approvals than this say little about a rule.
const ENOUGH_APPROVALS: u64 = 10;

impl std::fmt::Display for RuleReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "people approved {} of {} as first asked",
            self.approved,
            self.approved + self.refused
        )?;
        match self.failed {
            0 if self.always_approved && self.approved >= ENOUGH_APPROVALS => {
                f.write_str(", so it might be left to policy")
            }
            0 => Ok(()),
            failed => write!(f, ", and {failed} of those failed"),
        }
    }
}

fn tally(counts: &mut BTreeMap<String, u64>, name: &str) {
    *counts.entry(name.into()).or_default() += 1;
}

/// Counts in words, such as "3 completed, 1 failed".
pub fn listed(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

impl SkillReport {
    fn add(&mut self, step: usize, outcome: &str, reason: &str, measures: Measures) {
        self.tasks += 1;
        tally(&mut self.outcomes, outcome);
        tally(&mut self.steps[step], outcome);
        if !reason.is_empty() {
            tally(&mut self.reasons, reason);
        }
        self.approval_wait.samples.extend(measures.waited_ms);
        self.work.samples.push(measures.worked_ms);
        self.cost = self.cost.saturating_add(measures.cost);
        self.retries += u64::from(measures.retries);
        self.duplicates += u64::from(reason == Reason::DuplicateRequest.code());
        self.grant_uses += u64::from(measures.grant_uses.unwrap_or(0));
        self.agreed += measures.agreed;
        self.disagreed += measures.disagreed;
        let Some(approved) = measures.people_approved else { return };
        for name in measures.asking {
            let rule = self.rules.entry(name).or_default();
            *if approved { &mut rule.approved } else { &mut rule.refused } += 1;
            rule.failed += u64::from(approved && outcome == "failed");
            rule.always_approved = rule.refused == 0;
        }
    }
}

impl ActivityReport {
    /// The report for one period, in one tenant or in all.
    pub async fn read(
        store: &dyn Store,
        tenant: Option<&str>,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Self, StoreError> {
        Self::count(store, tenant, since, until, true).await
    }

    /// Like [`read`](Self::read). If `true_causes` is false, a denial is counted under the reason
    /// that its requester was told, and not under the cause in its audit record.
    pub(crate) async fn count(
        store: &dyn Store,
        tenant: Option<&str>,
        since: Timestamp,
        until: Timestamp,
        true_causes: bool,
    ) -> Result<Self, StoreError> {
        let mut report = Self { since, until, skills: BTreeMap::new(), authorization_refusals: 0 };
        for kind in MeasuredEvent::KINDS {
            let mut recent = Recent::new(store, kind, tenant, Some(since));
            while let Some(page) = recent.next_page().await? {
                for mut record in page.into_iter().filter(|record| record.at <= until) {
                    if !true_causes {
                        record.details["cause"].take();
                    }
                    report.add(&record);
                }
            }
        }
        for skill in report.skills.values_mut() {
            skill.approval_wait.summarize();
            skill.work.summarize();
        }
        Ok(report)
    }

    fn add(&mut self, record: &AuditRecord) {
        let period = self.until.since(self.since);
        let fraction = record.at.since(self.since).div_duration_f64(period);
        let step = ((fraction * STEPS as f64) as usize).min(STEPS - 1);
        match MeasuredEvent::of(record) {
            Some(MeasuredEvent::Ending { skill, outcome, reason, measures }) => {
                self.skills.entry(skill.into()).or_default().add(step, outcome, reason, measures);
            }
            Some(MeasuredEvent::Decision { skill, decision, by_person }) => {
                let skill = self.skills.entry(skill.into()).or_default();
                tally(if by_person { &mut skill.people } else { &mut skill.supervisors }, decision);
            }
            Some(MeasuredEvent::Refusal { omitted }) => self.authorization_refusals += 1 + omitted,
            None => {}
        }
    }
}

#[test]
fn a_rule_is_offered_to_policy_only_after_ten_approvals_with_no_refusal_or_failure() {
    let is_offered = |approved, refused, failed| {
        let rule = RuleReport { approved, refused, failed, always_approved: refused == 0 };
        rule.to_string().contains("left to policy")
    };
    assert!(is_offered(10, 0, 0));
    assert!(!is_offered(9, 0, 0) && !is_offered(10, 1, 0) && !is_offered(10, 0, 1));
}
