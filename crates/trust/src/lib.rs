//! Digests, signatures, keys, authentication, content checks and guarded outbound HTTP.
//!
//! Internal to Countersign: depend on `countersign-a2a`, which re-exports what is stable.
#![warn(missing_docs)]

mod addresses;
mod authenticator;
pub mod card;
mod content;
pub mod digest;
pub mod http;
mod identity;
mod key_ring;
mod key_set;
pub mod login;
mod master_key;
mod oauth;
pub mod oidc;
mod signing_key;
pub mod statement;
pub mod tls;
pub mod webhook;

pub use addresses::{WebhookPolicy, check_webhook_url, loopback_webhooks};
pub use authenticator::{API_KEY_HEADER, Authenticator, Credential, Presented};
pub use content::{ArtifactPolicy, Inspection, Refused};
pub use identity::{Caller, Identity};
pub use key_ring::{KeyRing, KeyStatus};
pub use key_set::KeySet;
pub use master_key::{MasterKey, keyed_digest, seal, unseal};
pub use oauth::{ClientCredentials, TokenError, TokenSource};
pub use oidc::Oidc;
pub use signing_key::SigningKey;

/// A key, a credential or a setting of trust could not be read, made or used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// 256 random bits in base64url, fit for a token.
pub fn random_token() -> String {
    use base64::Engine;
    base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

/// 64 random bits.
pub fn random_number() -> i64 {
    i64::from_le_bytes(random())
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random source works");
    bytes
}
