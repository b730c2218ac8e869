//! The activity report: what each skill did over a period. It is computed from the audit trail, so
//! it also covers tasks that retention has removed.

use std::collections::{BTreeMap, HashSet};

use countersign_engine::gate_api::store::{Store, StoreError};
use countersign_protocol::Timestamp;
use serde::Serialize;

use super::audit::{AuditRecord, Kind, Progress, Recent};
pub use super::measures::OUTCOMES;
use super::measures::{MeasuredEvent, Measures, Verdict};
use super::search::audience::{Audience, Reader};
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
    /// Those that ended while they still waited for someone.
    pub undecided: u64,
    /// How many of the approved requests then failed, and how many were rejected or canceled.
    pub failed: u64,
    pub stopped: u64,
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

impl RuleReport {
    /// Whether the gate would have done the same without asking, often enough to say so.
    pub fn might_be_left_to_policy(&self) -> bool {
        self.approved >= ENOUGH_APPROVALS
            && self.refused + self.undecided + self.failed + self.stopped == 0
    }
}

impl std::fmt::Display for RuleReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { approved, refused, undecided, failed, stopped, .. } = *self;
        write!(f, "people approved {approved} of {} as first asked", approved + refused)?;
        for (count, words) in [
            (failed, "of those failed"),
            (stopped, "of those were stopped"),
            (undecided, "more ended undecided"),
        ] {
            if count > 0 {
                write!(f, ", and {count} {words}")?;
            }
        }
        f.write_str(if self.might_be_left_to_policy() {
            ", so it might be left to policy"
        } else {
            ""
        })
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
        let Some(verdict) = measures.verdict(outcome) else { return };
        for name in measures.asking {
            let rule = self.rules.entry(name).or_default();
            match verdict {
                Verdict::Approved => {
                    rule.approved += 1;
                    rule.failed += u64::from(outcome == "failed");
                    rule.stopped += u64::from(["rejected", "canceled"].contains(&outcome));
                }
                Verdict::Refused => rule.refused += 1,
                Verdict::Undecided => rule.undecided += 1,
            }
            rule.always_approved = rule.approved > 0 && rule.refused == 0;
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
        progress: Progress<'_>,
    ) -> Result<Self, StoreError> {
        Self::count(store, tenant, since, until, None, progress).await
    }

    /// Like [`read`](Self::read). For an approver it counts only the requests that they may look
    /// back on, the votes on those, and their own votes and refusals.
    pub(crate) async fn count(
        store: &dyn Store,
        tenant: Option<&str>,
        since: Timestamp,
        until: Timestamp,
        approver: Option<&Reader>,
        progress: Progress<'_>,
    ) -> Result<Self, StoreError> {
        let mut report = Self { since, until, skills: BTreeMap::new(), authorization_refusals: 0 };
        let mut their_tasks = HashSet::new();
        let mut may_see = |record: &AuditRecord| match approver {
            None => true,
            Some(reader) if record.kind == Kind::Ending => {
                reader.is_in(&Audience::of_ending(record))
                    && their_tasks.insert(record.task_id.clone())
            }
            Some(reader) => {
                record.by.as_ref() == Some(&reader.name) || their_tasks.contains(&record.task_id)
            }
        };
        for (done, kind) in MeasuredEvent::KINDS.into_iter().enumerate() {
            let mut recent = Recent::new(store, kind, tenant, Some(since));
            while let Some(page) = recent.next_page().await? {
                let counted = page.iter().filter(|record| record.at <= until && may_see(record));
                counted.for_each(|record| report.add(record));
                progress((done as f64 + recent.share_read) / MeasuredEvent::KINDS.len() as f64);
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
fn a_rule_is_offered_to_policy_only_after_ten_approvals_and_nothing_else() {
    use serde_json::json;

    let said = |done: usize, other: &[(&str, &str, serde_json::Value)]| {
        let now = Timestamp::from_millis(1);
        let mut report = ActivityReport {
            since: Timestamp::from_millis(0),
            until: now,
            skills: BTreeMap::new(),
            authorization_refusals: 0,
        };
        let approved = ("completed", "", json!({ "approved": true, "peopleApproved": true }));
        for (state, reason, mut measures) in vec![approved; done].into_iter().chain(other.to_vec())
        {
            (measures["asking"], measures["waitedMs"]) = (json!(["rule"]), json!(1));
            let details = json!({
                "skill": "s",
                "state": state,
                "reason": reason,
                "ran": "no",
                "voters": ["ann"],
                "measures": measures,
            });
            report.add(&AuditRecord::new(Kind::Ending, now, details));
        }
        report.skills["s"].rules["rule"].to_string().replace("people approved ", "")
    };
    assert_eq!(said(10, &[]), "10 of 10 as first asked, so it might be left to policy");
    assert_eq!(said(9, &[]), "9 of 9 as first asked");
    let approved = json!({ "approved": true, "peopleApproved": true });
    for (other, expected) in [
        (
            ("failed", "PLAN_STALE", approved.clone()),
            "11 of 11 as first asked, and 1 of those failed",
        ),
        // As an earlier release wrote it.
        (("failed", "PLAN_STALE", json!({})), "11 of 11 as first asked, and 1 of those failed"),
        (("rejected", "FROZEN", approved), "11 of 11 as first asked, and 1 of those were stopped"),
        (("rejected", "", json!({ "peopleApproved": false })), "10 of 11 as first asked"),
        (("canceled", "", json!({})), "10 of 10 as first asked, and 1 more ended undecided"),
    ] {
        assert_eq!(said(10, &[other]), expected);
    }
}
