//! Where the time and new ids come from. Only the simulator replaces them.

use std::sync::OnceLock;

/// A clock and a source of ids.
pub struct Sources {
    /// Milliseconds since the Unix epoch.
    pub now: fn() -> i64,
    /// A fresh id.
    pub new_id: fn() -> String,
}

#[expect(clippy::disallowed_methods, reason = "the one place that reads the clock")]
static SYSTEM: Sources = Sources {
    now: || jiff::Timestamp::now().as_millisecond(),
    new_id: || uuid::Uuid::now_v7().into(),
};
static REPLACED: OnceLock<Sources> = OnceLock::new();

/// Replaces the system's in this process, for good. A second call does nothing.
pub fn replace(sources: Sources) {
    let _ = REPLACED.set(sources);
}

pub(crate) fn current() -> &'static Sources {
    REPLACED.get().unwrap_or(&SYSTEM)
}
