//! What happened in an episode, in words.

use std::fmt;
use std::time::Duration;

use countersign_trust::digest;

/// What a line of the trace or a violation bears on.
#[derive(Clone, Debug, PartialEq)]
pub enum About {
    Everything,
    /// Work that belongs to no request, such as a heartbeat.
    Upkeep,
    Request(usize),
    Task(String),
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Everything | Self::Upkeep => Ok(()),
            Self::Request(number) => write!(f, "request {number}: "),
            Self::Task(id) => write!(f, "task {id}: "),
        }
    }
}

#[derive(Default)]
pub struct Trace(Vec<(About, String)>);

impl Trace {
    pub fn add(&mut self, time: Duration, about: About, text: fmt::Arguments) {
        let line = format!("{:>4}.{:03} {about}{text}", time.as_secs(), time.subsec_millis());
        self.0.push((about, line));
    }

    pub fn digest(&self) -> String {
        let lines: Vec<_> = self.0.iter().map(|(_, line)| line.as_str()).collect();
        digest::of_bytes(lines.join("\n").as_bytes())
    }

    /// The lines about these subjects, and those that bear on everything up to the last of them.
    pub fn story(&self, subjects: &[About]) -> Vec<String> {
        let last = self.0.iter().rposition(|(about, _)| subjects.contains(about));
        let lines = self.0.iter().take(last.map_or(usize::MAX, |last| last + 1));
        let told =
            lines.filter(|(about, _)| *about == About::Everything || subjects.contains(about));
        told.map(|(_, line)| line.clone()).collect()
    }
}
