//! Discovery, transports and reconnecting streams.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod builder;
mod client;
mod connection;
mod discovery;
mod error;
mod push;
mod stream;
mod transport;

pub use builder::ClientBuilder;
pub use client::{Client, call_once};
pub use discovery::{CardChange, CardSignature, Trust, VerifiedCard};
pub use error::ClientError;
pub use push::{PushError, PushReceiver};
pub use stream::TaskStream;

type Result<T, E = ClientError> = std::result::Result<T, E>;
