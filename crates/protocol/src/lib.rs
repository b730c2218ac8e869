//! The A2A data model, its JSON and its errors. No I/O.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

#[macro_use]
mod wire;

mod card;
mod content;
mod error;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod header;
mod id;
pub mod json;
pub mod jsonrpc;
mod limits;
pub mod media;
mod metadata;
mod operation;
mod requests;
pub mod rest;
pub mod schemas;
mod security;
pub mod sources;
mod task;
mod terms;
mod time;
mod trace;
pub mod v03;

pub use card::*;
pub use content::*;
pub use error::{Error, ErrorKind};
pub use id::new_id;
pub use limits::Limits;
pub use media::A2A_JSON;
pub use metadata::Metadata;
pub use operation::{Binding, Call, Operation, Reply, Version};
pub use requests::*;
pub use security::*;
pub use task::*;
pub use terms::{Terms, write_terms};
pub use time::Timestamp;
pub use trace::TraceContext;
