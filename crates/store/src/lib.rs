//! The databases that tasks live in.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod codec;
mod sqlite;

pub use sqlite::{Sqlite, visit_sqlite};

/// A store could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);
