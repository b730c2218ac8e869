//! The error of a failed content check.

/// Why content was refused. The message completes the sentence "the artifact …", and never quotes
/// the content.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub(super) String);
