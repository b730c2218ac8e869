//! The fault campaign: real gate processes and a real database, hit by a seeded schedule of faults
//! while clients retry. Effects are counted outside the gate. `docs/operations.md` says how to run
//! it.
#![cfg(unix)]

mod balancer;
mod campaign;
mod check;
mod error;
mod faults;
mod fleet;
mod net;
mod postgres;
mod process;
mod relay;
mod requester;
mod settings;
mod stand_ins;

pub use self::campaign::{Report, run};
pub use self::error::Result;
pub use self::faults::LOST_INTENT;
pub use self::net::free_port;
pub use self::postgres::Postgres;
pub use self::process::signal;
pub use self::relay::Relay;
pub use self::settings::{Settings, Store};
