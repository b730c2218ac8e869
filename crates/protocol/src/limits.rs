//! The bounds on what a peer may send.

use std::time::Duration;

use crate::json;

/// The bounds on what a peer may send. Start from the default and set the fields that you need.
///
/// A client applies `max_bytes`, `max_depth` and `max_parts` to what it receives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of one request, response or event. 10 MiB by default.
    pub max_bytes: usize,
    /// How deeply JSON may nest. 64 by default; a value over 100 counts as 100.
    pub max_depth: usize,
    /// The JSON values in one request, counted before it is parsed. An object or an array counts as
    /// four. Each takes about a hundred bytes of memory, however short it is. Unlimited by default.
    pub max_values: Option<usize>,
    /// The parts in one message or artifact chunk. 1,000 by default.
    pub max_parts: usize,
    /// The messages that a client may send to one task. 1,000 by default.
    pub max_messages: usize,
    /// The size of all the messages that a client sends to one task after the first. 64 MiB by
    /// default.
    pub max_history_bytes: usize,
    /// The push configs of one task. 16 by default.
    pub max_push_configs: usize,
    /// The messages that may be on their way to disk at once. Further ones wait up to half a second
    /// for their turn, and then get a retryable error. 512 by default.
    pub max_pending_messages: usize,
    /// The streams open at once. 10,000 by default.
    pub max_streams: usize,
    /// How long a request's headers may take to arrive. 30 seconds by default.
    pub header_timeout: Duration,
    /// How long a request's body may take to arrive. 60 seconds by default.
    pub body_timeout: Duration,
    /// The latest deadline that a caller can set, counted from the task's start, and the deadline
    /// of a task whose caller sets none. Unlimited by default.
    pub max_task_time: Option<Duration>,
    /// The largest budget that a caller can set, and the budget of a task whose caller sets none.
    /// Unlimited by default.
    pub max_task_cost: Option<u64>,
    /// The requests that one caller may make in a second. Unlimited by default.
    pub max_requests_per_second: Option<u32>,
    /// The tasks that one caller may have that have not ended. Unlimited by default.
    pub max_open_tasks: Option<usize>,
    /// The wrong credentials that one address may present in a minute. Further ones are told to
    /// wait, and are not logged. A valid credential always passes. Unlimited by default.
    pub max_failed_logins_per_minute: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_bytes: 10 << 20,
            max_depth: json::DEFAULT_MAX_DEPTH,
            max_values: None,
            max_parts: 1000,
            max_messages: 1000,
            max_history_bytes: 64 << 20,
            max_push_configs: 16,
            max_pending_messages: 512,
            max_streams: 10_000,
            header_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(60),
            max_task_time: None,
            max_task_cost: None,
            max_requests_per_second: None,
            max_open_tasks: None,
            max_failed_logins_per_minute: None,
        }
    }
}
