//! Signed statements, such as receipts: a JWS in compact form, whose payload says when it was made.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL;
use countersign_protocol::{Timestamp, json};
use serde::Serialize;
use serde_json::{Value, json};

use crate::key_set::Verifier;
use crate::{KeyRing, KeySet, SetupError};

/// Signs with the newest card key, and adds `iat`. `kind` goes in the header's `typ`, so that one
/// kind of statement cannot pass for another.
pub fn sign(
    ring: &KeyRing,
    kind: &str,
    payload: &impl Serialize,
    now: Timestamp,
) -> Result<String, SetupError> {
    let keys = ring.card_keys(now);
    let key = keys.first().ok_or_else(|| SetupError("there is no current signing key".into()))?;
    let header = json!({ "alg": key.algorithm(), "kid": key.id(), "typ": kind });
    let mut payload = json::to_value(payload);
    payload["iat"] = (now.as_millis() / 1000).into();
    let signed = [header, payload].map(|part| BASE64URL.encode(part.to_string())).join(".");
    Ok(format!("{signed}.{}", BASE64URL.encode(key.sign(signed.as_bytes())?)))
}

/// The key that a statement says has signed it. Nothing is checked.
pub fn key_id(statement: &str) -> Option<String> {
    jsonwebtoken::decode_header(statement).ok()?.kid
}

/// Verifies a statement, and returns its payload. A key that has expired is accepted if it was
/// still valid when it signed.
pub fn verify(statement: &str, kind: &str, keys: &KeySet) -> Result<Value, SetupError> {
    let malformed = || SetupError("it is not a JWS in compact form".into());
    let decode = |text| {
        BASE64URL
            .decode(text)
            .ok()
            .and_then(|bytes| json::parse::<Value>(&bytes, json::DEFAULT_MAX_DEPTH).ok())
            .ok_or_else(malformed)
    };
    let (signed, signature) = statement.rsplit_once('.').ok_or_else(malformed)?;
    let (header, payload) = signed.split_once('.').ok_or_else(malformed)?;
    let (header, payload) = (decode(header)?, decode(payload)?);
    let issued_at =
        payload["iat"].as_i64().filter(|_| header["typ"] == kind && header.get("crit").is_none());
    let issued_at = issued_at.ok_or_else(|| SetupError(format!("it is not a {kind}")))?;
    let id = header["kid"].as_str().unwrap_or_default();
    let key = keys.find(id).ok_or("is not among the trusted keys; it may have been revoked");
    // `iat` and the key's `exp` are both rounded down to seconds. Going back a millisecond accepts
    // a statement from the key's last second.
    let issued_at = Timestamp::from_millis(issued_at.saturating_mul(1000).saturating_sub(1));
    let key = key.and_then(|jwk| Verifier::new(jwk, issued_at));
    let key = key.map_err(|why| SetupError(format!("its key {id:?} {why}")))?;
    if json::to_value(&key.algorithm) != header["alg"]
        || !key.verifies(signed.as_bytes(), signature)
    {
        return Err(SetupError("its signature does not match".into()));
    }
    Ok(payload)
}
