//! What an operator configures. The binary reads these from `monitor.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_client::ClientBuilder;
use serde_json::Value;

use crate::probe::Probe;

pub struct Settings {
    pub name: String,
    pub description: String,
    pub gate: Gate,
    pub services: BTreeMap<String, ServiceSettings>,
}

pub struct Gate {
    /// A client with the monitor's credential, and a trust policy that demands a signed card.
    pub client: ClientBuilder,
    /// Whether the gate posts a task's events to us. Otherwise we stream them.
    pub push: bool,
}

pub struct ServiceSettings {
    pub probe: Option<Probe>,
    pub interval: Duration,
    /// How long the probe must give the same verdict before the service counts as failing, or as
    /// healthy again.
    pub lasting: Duration,
    /// The labels of the alerts that are about this service.
    pub alert: Option<BTreeMap<String, String>>,
    pub skill: String,
    pub input: Value,
    pub recover_within: Duration,
}
