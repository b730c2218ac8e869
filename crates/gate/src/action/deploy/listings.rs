//! Logs and lists of services, in the form that each platform's answer is parsed into.

use serde::Serialize;

pub(super) const MAX_SERVICES: usize = 1000;
/// How many earlier releases a status shows.
pub(super) const MAX_HISTORY: usize = 20;

#[derive(Default)]
pub(crate) struct Logs {
    pub lines: Vec<Line>,
    /// For each instance whose log could not be read, the reason.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Line {
    pub time: Option<jiff::Timestamp>,
    pub instance: String,
    pub text: String,
}

#[derive(Serialize)]
pub(super) struct Service {
    pub name: String,
    /// The same as the name, where the platform has no other.
    pub id: String,
    /// How many instances it should have. Unset where a service is not one set of instances.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u64>,
    /// How it stands, in the platform's words.
    pub detail: String,
}
