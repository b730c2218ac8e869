//! How a store refuses or fails.

use std::time::Duration;

use countersign_protocol::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("the task changed since it was read")]
    HeadChanged,
    #[error("a record changed since it was read")]
    RecordChanged,
    #[error("the message has already been taken")]
    DuplicateMessage,
    #[error(
        "the caller has reached its limit of {0} open tasks; wait for one to end, or cancel one"
    )]
    TooManyOpen(usize),
    /// A value is past one of the store's limits. Trying again cannot help.
    #[error("the value cannot be stored: {0}")]
    Unstorable(String),
    #[error("this replica's lease has run out")]
    LeaseLapsed,
    /// The database did not answer, or failed. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("the disk that the store is on is full")]
    Full,
    /// The stored data cannot be used, as when it is damaged.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    /// Whether the database is unavailable or full, so that the same call may succeed later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Full)
    }
}

// Hidden, or the library's documentation of `Error` would name this internal type.
#[doc(hidden)]
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        if let StoreError::TooManyOpen(_) = error {
            return Error::new(ErrorKind::RateLimited, error.to_string())
                .with_retry_after(Duration::from_secs(5));
        }
        tracing::error!(%error, "the store failed");
        match error {
            StoreError::Unstorable(_) => Error::new(ErrorKind::TooLarge, error.to_string()),
            StoreError::Full => Error::new(
                ErrorKind::Unavailable,
                "the agent's disk is full; send the same request again \
                 once its operator has made room",
            ),
            _ => Error::new(
                ErrorKind::Unavailable,
                "the agent's store is not available; send the same request again later",
            ),
        }
    }
}
