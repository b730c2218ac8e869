//! The A2A client: discovery, transports, reconnecting streams and the push receiver.
//!
//! `builder` finds a card through `discovery`, and checks it against `trust`. A call then goes from
//! `client` or `stream` through `connection` and `remote_agent` to a `transport`.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod builder;
mod checks;
mod client;
mod connection;
mod discovery;
mod error;
mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod options;
mod push;
mod remote_agent;
mod stream;
mod transport;
mod trust;
mod verified_card;

pub use builder::ClientBuilder;
pub use client::{Client, call_without_reconnect, with_headers};
pub use discovery::with_scheme;
pub use error::ClientError;
pub use files::save_files;
pub use push::{PushError, PushReceiver};
pub use stream::TaskStream;
pub use trust::Trust;
pub use verified_card::{CardChange, CardSignature, VerifiedCard};
