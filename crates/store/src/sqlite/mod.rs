//! The SQLite store: one writer thread, and a few connections for reading.
//!
//! | File | Its job |
//! |---|---|
//! | `store` | [`Sqlite`], and the other ways to open a file |
//! | `tasks`, `records`, `audit`, `search`, `webhooks` | One store trait each |
//! | `commit` | The rules of a task's commit |
//! | `list`, `counts` | Listing tasks, and the counts that make it quick |
//! | `log` | Tasks' logs |
//! | `database` | An open file: its writer and its readers |
//! | `writer` | Group commit |
//! | `message_index`, `bloom_filter` | Finding the task that took a message |
//! | `open` | The file lock, connection settings and migrations |
//! | `origin` | The store that a move leaves |
//! | `sql`, `error` | What the statements share |

mod audit;
mod bloom_filter;
mod checkpointer;
mod commit;
mod core_sharing;
mod counts;
mod database;
mod error;
mod list;
mod log;
mod message_index;
mod open;
#[cfg(feature = "postgres")]
mod origin;
mod records;
mod search;
mod sql;
mod store;
mod tasks;
mod webhooks;
mod writer;

#[cfg(feature = "postgres")]
pub(crate) use self::origin::{Mark, Origin};
pub use self::store::{Sqlite, attach_sqlite, copy_sqlite};
