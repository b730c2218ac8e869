//! Metrics for Prometheus. Every label's values come from the config or from our own code.

use std::time::Duration;

use countersign_engine::gate_api::Observation;
use countersign_engine::gate_api::store::Store;
use countersign_protocol::ErrorKind;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use serde::Deserialize;

use super::audit::{AuditRecord, Kind};
use super::measures::{Counts, NO_SKILL, OUTCOMES};
use crate::model::Reason;

/// Bounds the work of one scrape.
const MAX_BACKLOG: usize = 10_000;
const WAIT_BUCKETS: [f64; 9] = [1.0, 10.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 86_400.0];
const WORK_BUCKETS: [f64; 10] = [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0];

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram>;

pub(crate) struct Metrics {
    registry: Registry,
    tasks: Counters,
    reasons: Counters,
    waits: Histograms,
    work: Histograms,
    cost: Counters,
    decisions: Counters,
    retries: Counters,
    duplicates: Counters,
    requests: Counters,
    errors: Counters,
    version_failures: Counter,
    unauthenticated: Counter,
    unauthorized: Counter,
    push_failures: Counter,
    backlog: Gauge,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.into())).into()
}

fn add<const N: usize>(counters: &Counters, pairs: [(&'static str, &str); N], amount: u64) {
    counters.get_or_create(&labels(pairs)).inc_by(amount);
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new<'a>(skills: impl Iterator<Item = &'a String>) -> Self {
        let mut registry = Registry::with_prefix("countersign");
        let it = &mut registry;
        let metrics = Self {
            tasks: register(it, "tasks", "Tasks that have ended", Counters::default()),
            reasons: register(
                it,
                "task_reasons",
                "Tasks that have ended with a reason code",
                Counters::default(),
            ),
            waits: register(
                it,
                "approval_wait_seconds",
                "How long tasks that needed approval were paused",
                Histograms::new_with_constructor(|| Histogram::new(WAIT_BUCKETS)),
            ),
            work: register(
                it,
                "work_seconds",
                "How long tasks took, less their pauses",
                Histograms::new_with_constructor(|| Histogram::new(WORK_BUCKETS)),
            ),
            cost: register(
                it,
                "cost",
                "The configured cost of the calls that were made",
                Counters::default(),
            ),
            decisions: register(it, "decisions", "Votes that were counted", Counters::default()),
            retries: register(
                it,
                "retries",
                "Calls made again, and turns resumed",
                Counters::default(),
            ),
            duplicates: register(
                it,
                "duplicates",
                "Messages sent again, and requests for a change already asked for",
                Counters::default(),
            ),
            requests: register(
                it,
                "requests",
                "Authenticated requests in a version that the gate speaks",
                Counters::default(),
            ),
            errors: register(
                it,
                "errors",
                "A2A calls answered with an error, other than for a version or a right",
                Counters::default(),
            ),
            version_failures: register(
                it,
                "version_negotiation_failures",
                "Requests in a version of A2A that the gate does not speak",
                Counter::default(),
            ),
            unauthenticated: register(
                it,
                "authentication_refusals",
                "Requests with a missing or wrong credential",
                Counter::default(),
            ),
            unauthorized: register(
                it,
                "authorization_refusals",
                "Calls and votes refused for want of a right",
                Counter::default(),
            ),
            push_failures: register(
                it,
                "push_failures",
                "Attempts to deliver a push that failed",
                Counter::default(),
            ),
            backlog: register(
                it,
                "push_backlog",
                "Webhooks with events to deliver, on all replicas",
                Gauge::default(),
            ),
            registry,
        };
        // A series that begins at 1 shows no increase, so those that alerts watch begin at 0.
        for skill in skills.map(String::as_str).chain([NO_SKILL]) {
            OUTCOMES.into_iter().for_each(|outcome| {
                add(&metrics.tasks, [("skill", skill), ("outcome", outcome)], 0)
            });
            for reason in [
                Reason::OutcomeUnknown,
                Reason::ApprovalExpired,
                Reason::PolicyError,
                Reason::ToolUnavailable,
            ] {
                add(&metrics.reasons, [("skill", skill), ("reason", &reason.code())], 0);
            }
        }
        add(&metrics.errors, [("reason", ErrorKind::Unavailable.reason())], 0);
        metrics
    }

    pub fn observe(&self, observation: Observation) {
        match observation {
            Observation::Audited(records) => {
                let counted = records.iter().filter(|it| {
                    Kind::deserialize(&it["kind"]).is_ok_and(|kind| Counts::KINDS.contains(&kind))
                });
                counted.flat_map(AuditRecord::deserialize).for_each(|record| {
                    Counts::of(&record).into_iter().for_each(|it| self.count(it))
                });
            }
            Observation::Request { binding, version } => {
                add(&self.requests, [("binding", binding), ("version", version)], 1)
            }
            Observation::Error(ErrorKind::VersionNotSupported) => _ = self.version_failures.inc(),
            Observation::Error(ErrorKind::Unauthenticated | ErrorKind::PermissionDenied) => {}
            Observation::Error(kind) => add(&self.errors, [("reason", kind.reason())], 1),
            Observation::AuthenticationRefused => _ = self.unauthenticated.inc(),
            Observation::RepeatedMessage => add(&self.duplicates, [("kind", "message")], 1),
            Observation::TurnResumed => add(&self.retries, [("kind", "turn")], 1),
            Observation::PushFailed => _ = self.push_failures.inc(),
        }
    }

    /// The metrics as OpenMetrics text. If the store does not answer, the backlog keeps its value.
    pub async fn encode(&self, store: &dyn Store) -> String {
        let pending = store.pending_webhooks(MAX_BACKLOG);
        if let Ok(Ok(pending)) = tokio::time::timeout(Duration::from_secs(2), pending).await {
            self.backlog.set(pending.len() as i64);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub fn count_refusal(&self) {
        self.unauthorized.inc();
    }

    fn count(&self, counts: Counts) {
        match counts {
            Counts::Ending { skill, outcome, reason, measures } => {
                add(&self.tasks, [("skill", skill), ("outcome", outcome)], 1);
                if !reason.is_empty() {
                    add(&self.reasons, [("skill", skill), ("reason", reason)], 1);
                }
                add(&self.cost, [("skill", skill)], measures.cost);
                add(&self.retries, [("kind", "call")], measures.retries.into());
                add(
                    &self.duplicates,
                    [("kind", "request")],
                    (reason == Reason::DuplicateRequest.code()).into(),
                );
                for (histograms, millis) in
                    [(&self.waits, measures.waited_ms), (&self.work, Some(measures.worked_ms))]
                {
                    millis.into_iter().for_each(|it| {
                        histograms
                            .get_or_create(&labels([("skill", skill)]))
                            .observe(it as f64 / 1e3)
                    });
                }
            }
            Counts::Decision { skill, decision, by_person } => {
                add(
                    &self.decisions,
                    [
                        ("skill", skill),
                        ("decision", decision),
                        ("by", if by_person { "person" } else { "supervisor" }),
                    ],
                    1,
                );
            }
            // Those omitted were counted as they came.
            Counts::Refusal { .. } => self.count_refusal(),
        }
    }
}
