//! What the monitor tells its operator as an incident unfolds.

use std::sync::Arc;

use countersign_protocol::Timestamp;
use serde::Serialize;

/// A step in an incident.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub at: Timestamp,
    pub service: String,
    pub event: EventKind,
    pub task_id: Option<String>,
    pub detail: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Failing,
    Asked,
    Ended,
    Retrying,
    Withdrawn,
    Recovered,
    NotRecovered,
}

pub(crate) type EventSink = Arc<dyn Fn(&Event) + Send + Sync>;
