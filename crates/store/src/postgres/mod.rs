//! The PostgreSQL store, which any number of replicas share.
//!
//! Reads are plain statements. A write to a task, record or webhook is sent as JSON to the function
//! `countersign_write`, so the rules of a commit are in the schema files.
//!
//! | File | Its job |
//! |---|---|
//! | `store` | [`Postgres`], and the other ways to open a database |
//! | `tasks`, `records`, `audit`, `search`, `webhooks` | One store trait each |
//! | `leases` | The `Replica` trait |
//! | `database` | One replica's connections |
//! | `list`, `messages` | Listing tasks; looking messages up |
//! | `writer`, `locks` | Group commit, and what each batch locks |
//! | `hints` | Telling other replicas of commits |
//! | `migrate` | Creating and migrating the tables |
//! | `destination` | The store that a move fills |
//! | `sql` | What the statements share |
//! | `pool` | Connections, their deadlines and their errors |
//! | `address` | The URL and TLS |

mod address;
mod audit;
mod database;
mod destination;
mod hints;
mod leases;
mod list;
mod locks;
mod messages;
mod migrate;
mod pool;
mod records;
mod search;
mod sql;
mod store;
mod tasks;
mod webhooks;
mod writer;

pub(crate) use self::destination::{Arrival, Destination};
pub use self::store::{Postgres, attach_postgres, check_postgres_url};
