//! Printing. Text from another party goes through here, so that it cannot steer the terminal.

pub mod approval;
pub mod audit;
pub mod findings;
pub mod progress;
pub mod ruling;
pub mod task;

use std::fmt::{Display, Write as _};
use std::io::Write as _;

pub use countersign_gate::display::visible::line;
use countersign_gate::display::visible::{escape, pretty};
use countersign_protocol::json;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// What `-o` takes.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
    /// One JSON object a line, for `audit list`
    Jsonl,
    /// For `audit list`
    Csv,
}

impl Output {
    /// `None` for one that only a list has.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::Text => Some(Format::Text),
            Self::Json => Some(Format::Json),
            Self::Jsonl | Self::Csv => None,
        }
    }
}

/// Prints a line on stdout. A closed pipe, as `head` leaves, is not an error.
pub fn out(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn warn(text: impl Display) {
    eprintln!("warning: {}", line(&text.to_string()));
}

pub fn json_line(value: &impl Serialize) {
    out(line(&json::to_string(value)));
}

impl Format {
    /// Prints a command's one result.
    pub fn print<T: Serialize>(self, result: &T, as_text: impl FnOnce(&T) -> Fields) {
        match self {
            Self::Json => out(escape(&pretty(result), &['\n'])),
            Self::Text => out(as_text(result)),
        }
    }
}

/// Text output, with one `Label: value` a line. A block is indented, so that its content cannot
/// pass for a field.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    /// Adds a line, unless the value is empty.
    pub fn field(&mut self, label: &str, value: impl Display) -> &mut Self {
        let value = line(&value.to_string());
        if !value.is_empty() {
            let _ = writeln!(self.0, "{label}: {value}");
        }
        self
    }

    pub fn block(&mut self, label: &str, text: &str) -> &mut Self {
        let _ = writeln!(self.0, "{label}:");
        for line in text.lines() {
            let _ = writeln!(self.0, "  {}", escape(line, &['\t']));
        }
        self.gap()
    }

    pub fn json(&mut self, label: &str, value: &impl Serialize) -> &mut Self {
        self.block(label, &pretty(value))
    }

    pub fn gap(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0.strip_suffix('\n').unwrap_or(&self.0))
    }
}
