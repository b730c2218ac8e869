//! Standard Webhooks signatures: `v1a` with our own keys, and `v1` with a shared secret.

use std::str::FromStr;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use countersign_protocol::Timestamp;
use jsonwebtoken::Algorithm;

use crate::key_set::Verifier;
use crate::{KeySet, SetupError, SigningKey};

/// The header with a delivery's id, which is the same on every attempt.
pub const ID: &str = "webhook-id";
/// The header with the attempt's time, in seconds since the epoch.
pub const TIMESTAMP: &str = "webhook-timestamp";
/// The header with the signatures.
pub const SIGNATURE: &str = "webhook-signature";

/// Limits the work that one delivery can cause a receiver.
const MAX_SIGNATURES: usize = 8;

fn signed_content(id: &str, seconds: i64, body: &[u8]) -> Vec<u8> {
    [format!("{id}.{seconds}.").as_bytes(), body].concat()
}

/// A secret that a sender shares with one receiver.
pub struct SharedSecret(hmac::Key);

impl FromStr for SharedSecret {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let bytes = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text));
        let bytes = bytes.ok().filter(|bytes| bytes.len() >= 24).ok_or_else(|| {
            SetupError("a webhook's secret is `whsec_` and 24 or more bytes in base64".into())
        })?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }
}

/// The value of the [`SIGNATURE`] header.
pub fn sign(
    keys: &[&SigningKey],
    secret: Option<&SharedSecret>,
    id: &str,
    seconds: i64,
    body: &[u8],
) -> Result<String, SetupError> {
    let content = signed_content(id, seconds, body);
    let signatures =
        keys.iter().map(|key| Ok(format!("v1a,{}", BASE64_STANDARD.encode(key.sign(&content)?))));
    let shared = secret.map(|SharedSecret(key)| {
        Ok(format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, &content))))
    });
    Ok(shared.into_iter().chain(signatures).collect::<Result<Vec<_>, SetupError>>()?.join(" "))
}

/// Whether an Ed25519 key of the set made one of the signatures in `header`.
pub fn verify(
    keys: &KeySet,
    header: &str,
    id: &str,
    seconds: i64,
    body: &[u8],
    now: Timestamp,
) -> bool {
    let content = signed_content(id, seconds, body);
    let keys = keys.keys().iter().filter_map(|jwk| Verifier::new(jwk, now).ok());
    let keys: Vec<_> = keys.filter(|key| key.algorithm == Algorithm::EdDSA).collect();
    let signatures = header
        .split(' ')
        .filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1a,")?).ok());
    signatures.take(MAX_SIGNATURES).any(|signature| {
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signature);
        keys.iter().any(|key| key.verifies(&content, &signature))
    })
}
