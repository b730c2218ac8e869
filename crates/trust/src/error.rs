//! The errors that this crate's modules share.

use countersign_protocol::{Error, ErrorKind};

/// A key, a credential or a security setting could not be read, made or used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

pub(crate) fn unauthenticated(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unauthenticated, problem)
}
