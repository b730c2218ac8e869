//! The `[limits]` table.

use std::num::NonZeroUsize;

use countersign_gate::settings::Span;
use countersign_protocol::Limits;
use serde::Deserialize;

/// A requester has no need of a long conversation with the gate.
const DEFAULT_HISTORY_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LimitsTable {
    max_bytes: Option<NonZeroUsize>,
    max_depth: Option<NonZeroUsize>,
    max_parts: Option<NonZeroUsize>,
    max_messages: Option<NonZeroUsize>,
    max_history_bytes: Option<NonZeroUsize>,
    max_push_configs: Option<NonZeroUsize>,
    max_streams: Option<NonZeroUsize>,
    header_timeout: Option<Span>,
    body_timeout: Option<Span>,
}

impl From<LimitsTable> for Limits {
    fn from(table: LimitsTable) -> Self {
        let mut limits = Self::default();
        limits.max_history_bytes = DEFAULT_HISTORY_BYTES;
        for (limit, given) in [
            (&mut limits.max_bytes, table.max_bytes),
            (&mut limits.max_depth, table.max_depth),
            (&mut limits.max_parts, table.max_parts),
            (&mut limits.max_messages, table.max_messages),
            (&mut limits.max_history_bytes, table.max_history_bytes),
            (&mut limits.max_push_configs, table.max_push_configs),
            (&mut limits.max_streams, table.max_streams),
        ] {
            *limit = given.map_or(*limit, NonZeroUsize::get);
        }
        limits.header_timeout = table.header_timeout.map_or(limits.header_timeout, |it| it.0);
        limits.body_timeout = table.body_timeout.map_or(limits.body_timeout, |it| it.0);
        limits
    }
}
