//! Alertmanager's notices, and the state of each alert that follows from them. These rules are
//! pure.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_protocol::{Timestamp, json};
use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An alert with no notice for this long is taken to have ended, and its last notice to be lost.
/// Alertmanager repeats a firing alert every four hours by default.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(25 * 3600);
/// How long after an alert resolves a notice with the same start is ignored as a late copy. After
/// that the alert can fire again, because Alertmanager also resolves the alerts of a Prometheus
/// that it has only lost touch with.
const LATE_NOTICE_WINDOW: Duration = Duration::from_secs(60);
/// Limits the size of one service's stored state.
const MAX_ALERTS: usize = 500;
const MAX_ALERTS_IN_EVIDENCE: usize = 5;
const MAX_EVIDENCE_BYTES: usize = 4 << 10;

#[derive(Deserialize)]
pub(crate) struct Webhook {
    pub alerts: Vec<Notice>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Notice {
    status: Status,
    fingerprint: String,
    starts_at: Timestamp,
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: Value,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

impl Notice {
    pub fn has_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.iter().all(|(name, value)| self.labels.get(name) == Some(value))
    }

    fn evidence(&self) -> Value {
        let whole = json!({
            "labels": self.labels,
            "annotations": self.annotations,
            "startsAt": self.starts_at,
        });
        if json::to_string(&whole).len() <= MAX_EVIDENCE_BYTES {
            return whole;
        }
        let name = self.labels.get("alertname").map(|name| &name[..name.floor_char_boundary(256)]);
        json!({ "labels": { "alertname": name }, "startsAt": self.starts_at })
    }
}

/// The latest occurrence of each alert, by a digest of its fingerprint. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alerts(BTreeMap<String, Alert>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    starts_at: Timestamp,
    #[serde(rename = "heardAt")]
    received_at: Timestamp,
    /// What a request shows of the alert. `None` once it has resolved.
    firing: Option<Value>,
}

impl Alerts {
    /// Updates an alert from a notice. Notices can come twice and out of order, so one is ignored
    /// if it is about an earlier occurrence, or about one that has just resolved.
    pub fn apply_notice(&mut self, notice: &Notice, now: Timestamp) {
        let key = digest::of(&notice.fingerprint);
        let is_late = |latest: &Alert| {
            latest.starts_at > notice.starts_at
                || latest.starts_at == notice.starts_at
                    && latest.firing.is_none()
                    && now.since(latest.received_at) < LATE_NOTICE_WINDOW
        };
        if self.0.get(&key).is_some_and(is_late) {
            return;
        }
        let firing = (notice.status == Status::Firing).then(|| notice.evidence());
        self.0.insert(key, Alert { starts_at: notice.starts_at, received_at: now, firing });
        if self.0.len() > MAX_ALERTS {
            let eviction_order = |alert: &Alert| (alert.firing.is_some(), alert.received_at);
            let first = self.0.iter().min_by_key(|(_, alert)| eviction_order(alert));
            let evicted = first.map(|(key, _)| key.clone()).unwrap_or_default();
            self.0.remove(&evicted);
        }
    }

    /// Whether the only firing alert ended without our being told. The notice shows this if it is
    /// about the same alert and has a later start.
    pub fn had_ended_before(&self, notice: &Notice) -> bool {
        let latest = self.0.get(&digest::of(&notice.fingerprint));
        latest.is_some_and(|alert| alert.firing.is_some() && alert.starts_at < notice.starts_at)
            && self.firing().count() == 1
    }

    pub fn forget_silent(&mut self, now: Timestamp) {
        self.0.retain(|_, alert| now.since(alert.received_at) < FORGOTTEN_AFTER);
    }

    fn firing(&self) -> impl Iterator<Item = &Value> {
        self.0.values().filter_map(|alert| alert.firing.as_ref())
    }

    pub fn any_firing(&self) -> bool {
        self.firing().next().is_some()
    }

    pub fn evidence(&self) -> Vec<Value> {
        self.firing().take(MAX_ALERTS_IN_EVIDENCE).cloned().collect()
    }
}
