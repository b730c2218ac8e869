//! The A2A server: one service, with thin JSON-RPC, REST and gRPC bindings over it.
//!
//! `server` assembles the parts. A request passes through `listener`, `binding`, `admission` and
//! `service` to the engine. `push` delivers events to webhooks.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod admission;
mod binding;
mod cards;
mod error;
mod handle;
mod interfaces;
mod keys;
mod listener;
mod mounted;
mod provider_keys;
mod push;
mod server;
mod service;
mod service_access;
mod socket;
mod tls;
mod waiting;

pub use admission::{SESSION_PREFIX, Sessions};
pub use binding::{escape_line_breaks, with_status};
pub use error::ServeError;
pub use handle::{Handle, engine_of};
pub use keys::Keys;
pub use listener::Running;
pub use mounted::MountedAgent;
pub use push::{Courier, Push, next_retry_at, signed_post};
pub use server::{Server, with_confined_route, with_courier, with_keys};
pub use service::{PassCancelOn, RequestedSkill, check_requested_skill};
pub use service_access::ServiceAccess;
