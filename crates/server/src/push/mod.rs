//! Push notifications.
//!
//! Each webhook is a cursor over its task's log, with at most one delivery in flight. That keeps
//! its events in order, and a failing webhook delays no other.

mod courier;
mod outbox;
mod retry;
mod signed;
mod stored_config;

pub(crate) use self::courier::HttpCourier;
pub use self::courier::{Courier, Push};
pub(crate) use self::outbox::Outbox;
pub use self::retry::next_retry_at;
pub use self::signed::signed_post;
pub(crate) use self::stored_config::StoredConfig;
