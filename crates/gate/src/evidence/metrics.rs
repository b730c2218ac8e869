//! Metrics for Prometheus. Every label's values come from the config, from our own code, or from
//! the checked names of exposed tools.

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
use super::measures::{MeasuredEvent, NO_SKILL, OUTCOMES};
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
    reads: Counters,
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

/// A registry with a short way to add each type of metric.
struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.0.register(name, help, metric.clone());
        metric
    }

    fn add_histograms(&mut self, name: &str, help: &str, new: fn() -> Histogram) -> Histograms {
        let histograms = Histograms::new_with_constructor(new);
        self.0.register(name, help, histograms.clone());
        histograms
    }
}

impl Metrics {
    pub fn new<'a>(skills: impl Iterator<Item = &'a String>) -> Self {
        let metrics = Self::register();
        metrics.start_at_zero(skills);
        metrics
    }

    fn register() -> Self {
        let mut all = Registrar(Registry::with_prefix("countersign"));
        Self {
            tasks: all.add("tasks", "Tasks that have ended"),
            reasons: all.add("task_reasons", "Tasks that have ended with a reason code"),
            waits: all.add_histograms(
                "approval_wait_seconds",
                "How long tasks that needed approval were paused",
                || Histogram::new(WAIT_BUCKETS),
            ),
            work: all.add_histograms(
                "work_seconds",
                "How long tasks took, less their pauses",
                || Histogram::new(WORK_BUCKETS),
            ),
            reads: all.add("reads", "Reads that opened no task"),
            cost: all.add("cost", "The configured cost of the calls that were made"),
            decisions: all.add("decisions", "Votes that were counted"),
            retries: all.add("retries", "Calls made again, and turns resumed"),
            duplicates: all.add(
                "duplicates",
                "Messages sent again, and requests for a change already asked for",
            ),
            requests: all
                .add("requests", "Authenticated requests in a version that the gate speaks"),
            errors: all.add(
                "errors",
                "A2A calls answered with an error, other than for a version or a right",
            ),
            version_failures: all.add(
                "version_negotiation_failures",
                "Requests in a version of A2A that the gate does not speak",
            ),
            unauthenticated: all
                .add("authentication_refusals", "Requests with a missing or wrong credential"),
            unauthorized: all
                .add("authorization_refusals", "Calls and votes refused for want of a right"),
            push_failures: all.add("push_failures", "Attempts to deliver a push that failed"),
            backlog: all.add("push_backlog", "Webhooks with events to deliver, on all replicas"),
            registry: all.0,
        }
    }

    /// Creates the series that alerts watch. Prometheus sees no increase in one that begins at 1.
    pub fn start_at_zero<'a>(&self, skills: impl Iterator<Item = &'a String>) {
        for skill in skills.map(String::as_str).chain([NO_SKILL]) {
            for outcome in OUTCOMES {
                add(&self.tasks, [("skill", skill), ("outcome", outcome)], 0);
            }
            for reason in [
                Reason::OutcomeUnknown,
                Reason::ApprovalExpired,
                Reason::PolicyError,
                Reason::ToolUnavailable,
            ] {
                add(&self.reasons, [("skill", skill), ("reason", &reason.code())], 0);
            }
        }
        add(&self.errors, [("reason", ErrorKind::Unavailable.reason())], 0);
    }

    pub fn observe(&self, observation: Observation) {
        match observation {
            Observation::Audited(records) => {
                let measured = records.iter().filter(|record| {
                    Kind::deserialize(&record["kind"])
                        .is_ok_and(|kind| MeasuredEvent::KINDS.contains(&kind))
                });
                for record in measured.flat_map(AuditRecord::deserialize) {
                    if let Some(event) = MeasuredEvent::of(&record) {
                        self.count(event);
                    }
                }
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

    pub fn count_read(&self, skill: &str) {
        add(&self.reads, [("skill", skill)], 1);
    }

    pub fn count_refusal(&self) {
        self.unauthorized.inc();
    }

    fn count(&self, event: MeasuredEvent) {
        match event {
            MeasuredEvent::Ending { skill, outcome, reason, measures } => {
                add(&self.tasks, [("skill", skill), ("outcome", outcome)], 1);
                if !reason.is_empty() {
                    add(&self.reasons, [("skill", skill), ("reason", reason)], 1);
                }
                add(&self.cost, [("skill", skill)], measures.cost);
                add(&self.retries, [("kind", "call")], measures.retries.into());
                let is_duplicate = reason == Reason::DuplicateRequest.code();
                add(&self.duplicates, [("kind", "request")], is_duplicate.into());
                let observe = |histograms: &Histograms, millis: u64| {
                    histograms
                        .get_or_create(&labels([("skill", skill)]))
                        .observe(millis as f64 / 1e3);
                };
                if let Some(millis) = measures.waited_ms {
                    observe(&self.waits, millis);
                }
                observe(&self.work, measures.worked_ms);
            }
            MeasuredEvent::Decision { skill, decision, by_person } => {
                let by = if by_person { "person" } else { "supervisor" };
                add(&self.decisions, [("skill", skill), ("decision", decision), ("by", by)], 1);
            }
            // The refusals that got no record were counted when they happened.
            MeasuredEvent::Refusal { .. } => self.count_refusal(),
        }
    }
}
