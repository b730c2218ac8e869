//! What the engine relies on in a store, and what is particular to SQLite.

mod contract;
mod sqlite;
