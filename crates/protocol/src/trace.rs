//! W3C trace context.

use serde::{Deserialize, Serialize};

/// The `traceparent` and `tracestate` that a request arrived with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    parent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    state: Option<String>,
}

impl TraceContext {
    /// The longest `tracestate` that the W3C recommendation asks anyone to pass on.
    const MAX_STATE: usize = 512;

    /// Reads the two headers. A malformed `traceparent` gives `None`, as the recommendation asks.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let hex = |field: &str, length| {
            field.len() == length && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        let id = |field: &str, length| hex(field, length) && field.bytes().any(|b| b != b'0');
        let fields: Vec<_> = traceparent.splitn(5, '-').collect();
        let [version, trace, span, flags, rest @ ..] = fields.as_slice() else { return None };
        let known = hex(version, 2) && *version != "ff" && (*version != "00" || rest.is_empty());
        (known && id(trace, 32) && id(span, 16) && hex(flags, 2)).then(|| Self {
            parent: format!("00-{trace}-{span}-{flags}"),
            state: tracestate
                .filter(|state| {
                    state.len() <= Self::MAX_STATE
                        && state.bytes().all(|b| matches!(b, b' '..=b'~'))
                })
                .map(str::to_owned),
        })
    }

    /// The trace's id, as 32 hex digits.
    pub fn trace_id(&self) -> &str {
        self.parent.split('-').nth(1).unwrap_or_default()
    }

    /// The headers that carry the context onward.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let state = self.state.as_deref().map(|state| ("tracestate", state));
        std::iter::once(("traceparent", self.parent.as_str())).chain(state)
    }
}
