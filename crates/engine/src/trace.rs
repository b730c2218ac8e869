//! Joins `tracing` spans to W3C trace contexts.
//!
//! That takes a span exporter, which this crate does not have. A program that exports spans sets
//! [`BRIDGE`]. If it is unset, a caller's context is passed on unchanged.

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
    let current = BRIDGE.get().and_then(|bridge| (bridge.context_of)(&Span::current()));
    current.or_else(|| received.cloned())
}

/// Makes a span for work on a task. The span joins the task's trace, and adds the task's id and
/// correlation id to log lines.
#[macro_export]
macro_rules! task_span {
    ($name:literal, $head:expr) => {
        $crate::trace::under(
            tracing::info_span!(
                parent: None,
                $name,
                task = $head.id,
                correlation = $head.correlation_id()
            ),
            $head.trace.as_ref(),
        )
    };
}
