//! The error of a read or a write, and how SQLite's own errors become a `StoreError`.

use countersign_engine::store::StoreError;
use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub(super) enum QueryError {
    /// Our own code refused, as on a conflict. The transaction can go on.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A statement failed. The transaction must be rolled back.
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
}

impl From<QueryError> for StoreError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Store(error) => error,
            QueryError::Database(error) => match error.sqlite_error_code() {
                Some(ErrorCode::TooBig) => Self::Unstorable(error.to_string()),
                Some(ErrorCode::DiskFull) => Self::Full,
                Some(ErrorCode::ConstraintViolation | ErrorCode::DatabaseCorrupt) | None => {
                    Self::Failed(format!("SQLite: {error}"))
                }
                Some(_) => Self::Unavailable(format!("SQLite: {error}")),
            },
        }
    }
}
