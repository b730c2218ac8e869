//! What the tests share.

mod agent;
mod calls;
mod fixture;
mod race;
mod stub;
mod wait;
mod webhook;

pub use self::agent::{Probe, agent};
pub use self::calls::{ended, http, kind, result, send, start};
pub use self::fixture::{Fixture, INTERFACES, Interface};
pub use self::race::{Winner, race_both_ways};
pub use self::stub::{Stub, serve};
pub use self::wait::{eventually, with_timeout};
pub use self::webhook::{Delivery, Webhook};
