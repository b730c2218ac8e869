//! The hook through which the gate adds to every commit of its tasks.

use countersign_protocol::{Error, ErrorKind, Timestamp};
use countersign_trust::Identity;
use serde_json::Value;

use crate::store::{StoreError, TaskWrite};

/// Adds to a task's commits, whether a turn, a caller or a timer causes them.
pub trait CommitHook: Send + Sync {
    /// Runs just before each commit. A commit that loses a race is drafted and annotated anew.
    fn annotate(&self, write: &mut TaskWrite, now: Timestamp) -> Result<(), StoreError>;

    /// The audit record for a call that was refused because the caller lacks a permission. `None`
    /// if this refusal is not audited.
    fn refusal(&self, caller: &Identity, error: &Error, now: Timestamp) -> Option<Value>;

    fn observe(&self, observation: Observation);
}

/// An occurrence that the hook can count in its metrics.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// Audit records that are now on disk.
    Audited(&'a [Value]),
    Request {
        binding: &'static str,
        version: &'a str,
    },
    /// A call on a binding was answered with an error.
    Error(ErrorKind),
    AuthenticationRefused,
    RepeatedMessage,
    TurnResumed,
    PushFailed,
}
