//! One A2A service, and thin bindings over it.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod binding;
mod cards;
mod door;
mod handle;
mod keys;
mod listener;
mod push;
mod server;
mod service;
mod service_access;
mod socket;
mod tls;

pub use binding::with_status;
pub use handle::{Handle, engine_of};
pub use keys::Keys;
pub use listener::Running;
pub use push::retry::next_attempt;
pub use push::signed::signed_post;
pub use server::{Server, sharing_keys, with_confined_route};
pub use service::{Named, check_named_skill};
pub use service_access::ServiceAccess;

/// A server could not start, or could not change its keys.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServeError(String);

impl ServeError {
    fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }
}
