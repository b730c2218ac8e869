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
pub mod json;
pub mod jsonrpc;
mod limits;
pub mod media;
mod operation;
mod requests;
pub mod rest;
pub mod schemas;
mod security;
mod task;
mod terms;
mod time;
mod trace;
pub mod v03;

pub use card::*;
pub use content::*;
pub use error::{Error, ErrorKind};
pub use limits::Limits;
pub use operation::{Binding, Call, Operation, Reply, Version};
pub use requests::*;
pub use security::*;
pub use task::*;
pub use terms::{Terms, write_terms};
pub use time::Timestamp;
pub use trace::TraceContext;

/// Free-form members attached to a message, part, artifact or task. Empty when unset.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// A fresh id. Ids sort by creation time, which keeps a store's indexes append-only.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().into()
}

/// Names of the HTTP headers and gRPC metadata keys that A2A uses.
pub mod header {
    /// The protocol version that the caller speaks.
    pub const VERSION: &str = "a2a-version";
    /// The extensions that the caller asks for, or that the agent activated.
    pub const EXTENSIONS: &str = "a2a-extensions";
    /// The 0.3 name of [`EXTENSIONS`].
    pub const LEGACY_EXTENSIONS: &str = "x-a2a-extensions";
    /// The last event that a reconnecting reader saw.
    pub const LAST_EVENT_ID: &str = "last-event-id";
    /// The id of a gRPC stream's first event; each later event's id is one more.
    pub const FIRST_EVENT_ID: &str = "first-event-id";
    /// The two names under which implementations send a push config's token.
    pub const NOTIFICATION_TOKENS: [&str; 2] =
        ["x-a2a-notification-token", "a2a-notification-token"];
}

/// Where an agent serves its card, below its base URL.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";
/// Where an agent serves its public keys, below its base URL.
pub const JWKS_PATH: &str = "/.well-known/jwks.json";
/// The media type of HTTP+JSON bodies and push notifications.
pub const A2A_JSON: &str = "application/a2a+json";
