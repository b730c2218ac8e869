//! The databases that tasks live in.
//!
//! `sqlite` and `postgres` each have a file for each of the engine's store traits. The rules of a
//! commit are in `sqlite/commit.rs`, and again in PostgreSQL's `countersign_commit` function.
//! `tests/store/model` holds both to one model. `moving` copies the one into the other.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod codec;
mod encoded;
mod error;
#[cfg(feature = "postgres")]
pub mod moving;
mod periods;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod rows;
mod sqlite;

pub use error::OpenError;
#[cfg(feature = "postgres")]
pub use postgres::{Postgres, attach_postgres, check_postgres_url};
pub use sqlite::{Sqlite, attach_sqlite, copy_sqlite};
