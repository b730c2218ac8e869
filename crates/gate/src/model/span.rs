//! Lengths of time, as people write them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A length of time, written as `90s`, `30m` or `1h 30m`.
#[derive(Clone, Copy, Debug, JsonSchema)]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl std::str::FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text
            .trim()
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        let span = span.ok().and_then(|signed| Duration::try_from(signed).ok());
        span.filter(|duration| !duration.is_zero()).map(Self).ok_or(
            "expected a length of time above zero, such as \"90s\", \"30m\", \"48h\" or \"30d\"",
        )
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer)?
            .as_str()
            .unwrap_or_default()
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
