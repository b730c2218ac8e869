//! Logs and lists of services, in the form that each platform's answer is parsed into.

use serde::Serialize;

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
    /// How many instances it should have.
    pub replicas: u64,
    /// How it stands, in the platform's words.
    pub detail: String,
}
