//! The databases that tasks live in.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod codec;
mod encoded;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

#[cfg(feature = "postgres")]
pub use postgres::{Postgres, check_postgres_url, visit_postgres};
pub use sqlite::{Sqlite, copy_sqlite, visit_sqlite};

/// A store could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);
