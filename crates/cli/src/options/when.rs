//! A time that someone gives for a policy or a freeze.

use std::str::FromStr;

use countersign_gate::settings::TimeZone;
use countersign_protocol::Timestamp;
use jiff::civil::DateTime;

#[derive(Clone, Copy)]
pub enum When {
    /// It was given with an offset, or with `Z`.
    Exact(Timestamp),
    /// What the clocks show in the policy's time zone.
    Local(DateTime),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let exact = text.trim().parse().map(|time| Self::Exact(to_timestamp(time)));
        // A zone's name in brackets would be dropped from a local time.
        let local = || text.trim().parse().ok().filter(|_| !text.contains('[')).map(Self::Local);
        exact.ok().or_else(local).ok_or(
            "expected a time such as 2026-01-31T09:30:00Z, \
             or 2026-01-31T09:30 in the policy's zone",
        )
    }
}

impl When {
    /// Refuses a local time that a change of daylight saving time skips or repeats.
    pub fn in_zone(self, zone: &TimeZone) -> Result<Timestamp, String> {
        match self {
            Self::Exact(time) => Ok(time),
            Self::Local(shown) => {
                zone.to_ambiguous_timestamp(shown).unambiguous().map(to_timestamp).map_err(|_| {
                    let zone = zone.iana_name().unwrap_or_default();
                    format!(
                        "the clocks of {zone} skip or repeat {shown}; add its offset, as in +01:00"
                    )
                })
            }
        }
    }
}

fn to_timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millisecond())
}
