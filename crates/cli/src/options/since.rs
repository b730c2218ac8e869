//! The value of `--since`.

use std::str::FromStr;

use countersign_gate::settings::Span;
use countersign_protocol::Timestamp;

/// A time, or how long ago.
#[derive(Clone, Copy)]
pub enum Since {
    At(Timestamp),
    Ago(Span),
}

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let since = text.parse().map(Self::Ago).ok().or(text.parse().map(Self::At).ok());
        since.ok_or("expected a length of time such as 7d, or a time such as 2026-01-31T09:30:00Z")
    }
}

impl Since {
    /// The start of a period that ends at `end`.
    pub fn before(self, end: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(span) => end - span.0,
        }
    }
}
