//! How a read or a call fails.

/// Each variant says whether the request may have arrived, and so whether it may have had an
/// effect.
#[derive(Debug, PartialEq)]
pub enum CallError {
    /// It did not arrive, because the backend could not be reached. The text is for the requester.
    NotSent(String),
    /// It may have arrived, and no answer came. The text says how, for the requester.
    NoAnswer(String),
    /// It arrived, and the tool answered with this error. The text may hold a secret.
    Failed(String),
}
