//! Joins `tracing` spans to W3C trace contexts. Only a program that exports spans knows how, so it
//! installs a bridge. With none, a caller's context is passed on as it came.

use std::sync::OnceLock;

use countersign_protocol::TraceContext;
use tracing::Span;

pub struct Bridge {
    pub set_parent: fn(&Span, &TraceContext),
    pub context_of: fn(&Span) -> Option<TraceContext>,
}

pub static BRIDGE: OnceLock<Bridge> = OnceLock::new();

/// Makes a span that has not been entered a child of `parent`.
pub fn under(span: Span, parent: Option<&TraceContext>) -> Span {
    if let Some((bridge, parent)) = BRIDGE.get().zip(parent) {
        (bridge.set_parent)(&span, parent);
    }
    span
}

/// The context to pass on from the current span.
pub fn onward(received: Option<&TraceContext>) -> Option<TraceContext> {
    BRIDGE.get().and_then(|it| (it.context_of)(&Span::current())).or_else(|| received.cloned())
}

/// A span of some work on a task, in that task's trace, which names the task in the log.
#[macro_export]
macro_rules! task_span {
    ($name:literal, $head:expr) => {
        $crate::trace::under(tracing::info_span!(parent: None, $name, task = $head.id, correlation = $head.correlation_id()), $head.trace.as_ref())
    };
}
