//! Discovery, transports and reconnecting streams.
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
mod push;
mod stream;
mod transport;

pub use builder::ClientBuilder;
pub use client::{Client, call_once};
pub use discovery::{CardChange, CardSignature, Trust, VerifiedCard, with_scheme};
pub use error::ClientError;
pub use files::save_files;
pub use push::{PushError, PushReceiver};
pub use stream::TaskStream;

type Result<T, E = ClientError> = std::result::Result<T, E>;
