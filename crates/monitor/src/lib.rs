//! The on-call agent: it watches services, and asks a gate to roll one back. It holds no
//! credential that can change anything.
//!
//! Internal to Countersign: use the `countersign` binary.

mod agent;
mod alerts;
mod event;
mod incident;
mod monitor;
mod probe;
mod request;
mod retry;
mod routes;
mod service;
pub mod settings;
mod tracker;

pub use self::agent::HEALTH_SCOPE;
pub use self::event::{Event, EventKind};
pub use self::monitor::Monitor;
pub use self::probe::{Health, Probe, Sample};
pub use self::request::{ROLLBACK, rollback_request};
pub use self::routes::ALERTS_SCOPE;
