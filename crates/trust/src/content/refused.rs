//! The error of a failed content check.

/// Why content was refused. It completes the sentence "the artifact …", and quotes none of it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub(super) String);
