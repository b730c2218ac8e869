//! Digests, signatures, keys, authentication, content checks and guarded outbound HTTP.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod addresses;
mod authenticator;
pub mod card;
mod content;
pub mod digest;
mod error;
pub mod http;
mod identity;
mod key_ring;
mod key_set;
pub mod login;
mod master_key;
mod oauth;
pub mod oidc;
mod random;
mod signing_key;
pub mod statement;
pub mod tls;
pub mod webhook;

pub use addresses::{WebhookPolicy, check_webhook_url, loopback_webhooks};
pub use authenticator::{
    API_KEY_HEADER, Authenticator, Credential, RequestCredentials, SignedIn, SignedInPerson,
};
pub use content::{ArtifactPolicy, Inspection, Refused};
pub use digest::keyed_digest;
pub use error::SetupError;
pub use identity::{Caller, Identity, sees_waits_as_working, token_claims, with_waits_as_working};
pub use key_ring::{KeyRing, KeyStatus};
pub use key_set::KeySet;
pub use master_key::{MasterKey, seal, unseal};
pub use oauth::{ClientCredentials, TokenError, TokenSource};
pub use oidc::Oidc;
pub use random::{random_number, random_token};
pub use signing_key::SigningKey;
