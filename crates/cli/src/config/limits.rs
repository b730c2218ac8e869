//! The `[limits]` table.

use std::num::{NonZeroU32, NonZeroUsize};

use countersign_gate::settings::Span;
use countersign_protocol::Limits;
use schemars::JsonSchema;
use serde::Deserialize;

/// A requester has no need of a long conversation with the gate.
const DEFAULT_HISTORY_BYTES: usize = 4 << 20;
const DEFAULT_VALUES: usize = 100_000;
const DEFAULT_REQUESTS_PER_SECOND: u32 = 100;
const DEFAULT_OPEN_TASKS: usize = 1000;
const DEFAULT_FAILED_LOGINS_PER_MINUTE: u32 = 60;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsTable {
    max_bytes: Option<NonZeroUsize>,
    max_depth: Option<NonZeroUsize>,
    max_values: Option<NonZeroUsize>,
    max_parts: Option<NonZeroUsize>,
    max_messages: Option<NonZeroUsize>,
    max_history_bytes: Option<NonZeroUsize>,
    max_push_configs: Option<NonZeroUsize>,
    max_pending_messages: Option<NonZeroUsize>,
    max_streams: Option<NonZeroUsize>,
    max_requests_per_second: Option<NonZeroU32>,
    max_open_tasks: Option<NonZeroUsize>,
    max_failed_logins_per_minute: Option<NonZeroU32>,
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
            (&mut limits.max_pending_messages, table.max_pending_messages),
            (&mut limits.max_streams, table.max_streams),
        ] {
            *limit = given.map_or(*limit, NonZeroUsize::get);
        }
        limits.max_requests_per_second = Some(
            table.max_requests_per_second.map_or(DEFAULT_REQUESTS_PER_SECOND, NonZeroU32::get),
        );
        limits.max_values = Some(table.max_values.map_or(DEFAULT_VALUES, NonZeroUsize::get));
        limits.max_open_tasks =
            Some(table.max_open_tasks.map_or(DEFAULT_OPEN_TASKS, NonZeroUsize::get));
        limits.max_failed_logins_per_minute = Some(
            table
                .max_failed_logins_per_minute
                .map_or(DEFAULT_FAILED_LOGINS_PER_MINUTE, NonZeroU32::get),
        );
        limits.header_timeout = table.header_timeout.map_or(limits.header_timeout, |span| span.0);
        limits.body_timeout = table.body_timeout.map_or(limits.body_timeout, |span| span.0);
        limits
    }
}
