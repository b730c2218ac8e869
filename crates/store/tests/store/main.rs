//! What the engine relies on in a store, and what is particular to each.
#![cfg(unix)]

mod contract;
mod model;
mod postgres;
mod replicas;
mod search;
mod sqlite;
mod support;
