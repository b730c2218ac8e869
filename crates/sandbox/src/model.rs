//! Services, deploys and log lines, and the JSON in which bex shows them.

use std::collections::VecDeque;

use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde_json::{Value, json};

use crate::release::Process;

#[derive(Clone, Debug)]
pub struct Deploy {
    pub id: String,
    /// The service's name.
    pub service: String,
    pub status: &'static str,
    pub trigger: &'static str,
    pub rollback_of: Option<String>,
    pub failure_reason: Option<String>,
    pub(crate) source: Source,
    /// The image's digest, once the deploy has been live.
    pub(crate) digest: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) created_at: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Image(String),
    /// A commit, which is built into the image `SERVICE:COMMIT`.
    Commit(String),
}

/// What a deploy runs with, and a rollback restores.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// A release's responses show these after its image's name.
    pub variables: String,
    pub replicas: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { variables: String::new(), replicas: 1 }
    }
}

#[derive(Default)]
pub(crate) struct Service {
    /// What the dashboard calls it, if that is not its name.
    pub label: Option<String>,
    /// What the next deploy runs with, unless it is a rollback or a restart.
    pub saved: Settings,
    pub live: Option<Process>,
    /// Oldest first.
    pub log: VecDeque<(Timestamp, String)>,
}

/// A service's id. It follows from the name, so that it is the same on every run.
pub fn service_id(name: &str) -> String {
    let hash = digest::sha256(name.as_bytes());
    hash[..10].iter().fold("srv-".into(), |id: String, byte| id + &format!("{byte:02x}"))
}

impl Deploy {
    pub(crate) fn image(&self) -> String {
        match &self.source {
            Source::Image(name) => name.clone(),
            Source::Commit(id) => format!("{}:{id}", self.service),
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut shown = json!({
            "id": self.id,
            "serviceId": service_id(&self.service),
            "status": self.status,
            "trigger": self.trigger,
            "createdAt": self.created_at,
        });
        match (&self.source, &self.digest) {
            (Source::Commit(id), _) => shown["commit"] = json!({ "id": id }),
            (Source::Image(name), None) => shown["image"] = json!({ "ref": name }),
            (Source::Image(name), Some(sha)) => shown["image"] = json!({ "ref": name, "sha": sha }),
        }
        for (name, value) in
            [("rollbackOf", &self.rollback_of), ("failureReason", &self.failure_reason)]
        {
            if let Some(value) = value {
                shown[name] = value.as_str().into();
            }
        }
        shown
    }
}

impl Service {
    pub fn to_json(&self, name: &str, phase: &str) -> Value {
        let replicas = self.saved.replicas;
        json!({
            "id": service_id(name),
            "name": self.label.as_deref().unwrap_or(name),
            "immutableName": name,
            "phase": phase,
            "replicas": replicas,
            "serviceDetails": { "numInstances": replicas },
        })
    }

    /// The latest `limit` lines from `start` on, oldest first.
    pub fn log_since(&self, name: &str, start: Timestamp, limit: usize) -> Vec<Value> {
        let labels = json!([
            { "name": "type", "value": "app" },
            { "name": "instance", "value": format!("{name}-1") },
        ]);
        let lines: Vec<_> = self.log.iter().filter(|(at, _)| *at >= start).collect();
        let latest = &lines[lines.len().saturating_sub(limit)..];
        latest
            .iter()
            .map(|(at, text)| json!({ "timestamp": at, "message": text, "labels": labels }))
            .collect()
    }
}
