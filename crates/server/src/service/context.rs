//! The context of one request.

use countersign_protocol::{TaskState, TraceContext, Version, header};
use countersign_trust::{Caller, sees_waits_as_working};
use http::HeaderMap;

use super::state::Service;

/// What is known of a request apart from its parameters: its caller, and what its headers say.
pub(crate) struct Context {
    pub caller: Caller,
    pub version: Version,
    /// The extensions that the caller asked for and the agent knows.
    pub extensions: Vec<String>,
    /// Whether the caller is shown a task in auth-required as working.
    pub hides_waits: bool,
    pub(super) trace: Option<TraceContext>,
    pub(super) last_event_id: Option<u64>,
}

impl Service {
    pub fn context(&self, caller: Caller, version: Version, headers: &HeaderMap) -> Context {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let lists = [header::EXTENSIONS, header::LEGACY_EXTENSIONS]
            .into_iter()
            .flat_map(|name| headers.get_all(name));
        let asked: Vec<_> = lists
            .filter_map(|list| list.to_str().ok())
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .collect();
        let known = self.cards.full.capabilities.extensions.iter().map(|extension| &extension.uri);
        Context {
            hides_waits: sees_waits_as_working(&caller)
                && text(header::WAITING_STATE) != Some(TaskState::AuthRequired.name()),
            caller,
            version,
            extensions: known.filter(|uri| asked.contains(&uri.as_str())).cloned().collect(),
            trace: text("traceparent")
                .and_then(|parent| TraceContext::parse(parent, text("tracestate"))),
            last_event_id: text(header::LAST_EVENT_ID).and_then(|id| id.parse().ok()),
        }
    }
}
