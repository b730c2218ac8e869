//! Signing and verifying Agent Cards.
//!
//! Implementations disagree on which bytes a card's signature covers, so there are four forms of
//! payload. A verifier trusts only the payload that matched, never the card as it was served.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL;
use countersign_protocol::{AgentCard, AgentCardSignature, Timestamp, json};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::key_set::Verifier;
use crate::{KeySet, SetupError, SigningKey, digest};

/// Limits the work that one card can cause a verifier.
const MAX_SIGNATURES: usize = 32;

/// Which bytes a card's signature covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignatureForm {
    /// The card as it was served, without its signatures.
    Served,
    /// The 1.0 fields without default values, as section 8.4.1 of the specification says.
    Spec,
    /// [`Spec`](Self::Spec) without any empty value, as the Python SDK signs. It does not cover a
    /// security requirement that has no scopes.
    Pruned,
    /// [`Pruned`](Self::Pruned) without `securitySchemes`, as the JavaScript SDK signs a typed
    /// card.
    Schemeless,
}

impl fmt::Display for SignatureForm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Served => "served",
            Self::Spec => "spec",
            Self::Pruned => "pruned",
            Self::Schemeless => "schemeless",
        })
    }
}

impl SignatureForm {
    fn payload(self, served: &Value, card: &AgentCard) -> Value {
        let mut payload = if self == Self::Served { served.clone() } else { json::to_value(card) };
        if let Some(members) = payload.as_object_mut() {
            members.remove("signatures");
            if self == Self::Schemeless {
                members.remove("securitySchemes");
            }
        }
        if matches!(self, Self::Pruned | Self::Schemeless) {
            prune(&mut payload);
        }
        payload
    }
}

/// Removes empty values throughout, and says whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(members) => {
            members.retain(|_, member| prune(member));
            !members.is_empty()
        }
        Value::Bool(_) | Value::Number(_) => true,
    }
}

/// Replaces the card's signatures with one for each key and each distinct form that verifiers use.
pub fn sign(
    served: &mut Value,
    keys: &[&SigningKey],
    jwks_url: Option<&str>,
) -> Result<(), SetupError> {
    let card: AgentCard = json::from_value(served)
        .map_err(|error| SetupError(format!("not an agent card: {error}")))?;
    let mut payloads = Vec::new();
    for form in [SignatureForm::Spec, SignatureForm::Pruned, SignatureForm::Served] {
        let payload = BASE64URL.encode(digest::canonical(&form.payload(served, &card)));
        if !payloads.contains(&payload) {
            payloads.push(payload);
        }
    }
    let mut signatures = Vec::new();
    for key in keys {
        let mut header = json!({ "alg": key.algorithm(), "kid": key.id(), "typ": "JOSE" });
        if let Some(url) = jwks_url {
            header["jku"] = url.into();
        }
        let protected = BASE64URL.encode(header.to_string());
        for payload in &payloads {
            let signature = key.sign(format!("{protected}.{payload}").as_bytes())?;
            signatures
                .push(json!({ "protected": protected, "signature": BASE64URL.encode(signature) }));
        }
    }
    served["signatures"] = signatures.into();
    Ok(())
}

#[derive(Deserialize)]
struct Header {
    alg: Value,
    kid: String,
    jku: Option<String>,
    crit: Option<Value>,
}

fn headers(card: &AgentCard) -> impl Iterator<Item = (Header, &AgentCardSignature)> {
    card.signatures.iter().take(MAX_SIGNATURES).filter_map(|signature| {
        let header: Header =
            serde_json::from_slice(&BASE64URL.decode(&signature.protected).ok()?).ok()?;
        // RFC 7515 forbids accepting a header with critical members that we do not know.
        header.crit.is_none().then_some((header, signature))
    })
}

/// The key URLs (`jku`) in the card's signatures. They are only hints, from an untrusted source.
pub fn key_urls(card: &AgentCard) -> Vec<String> {
    headers(card).filter_map(|(header, _)| header.jku).collect()
}

/// What a signature was found to cover.
#[derive(Debug)]
pub struct Signed {
    /// The signed content: all of the card that can be trusted.
    pub payload: Value,
    /// Which form matched.
    pub form: SignatureForm,
    /// The key that signed.
    pub key_id: String,
}

/// Finds the first of `forms` that a key of the set has signed. `card` is `served`, parsed.
pub fn verify(
    served: &Value,
    card: &AgentCard,
    keys: &KeySet,
    forms: &[SignatureForm],
    now: Timestamp,
) -> Result<Signed, SetupError> {
    let mut problem = "no signature has a readable header with `alg` and `kid`".to_owned();
    let mut candidates = Vec::new();
    for (header, signature) in headers(card) {
        let key = keys.find(&header.kid).ok_or("is not among the trusted keys");
        match key.and_then(|jwk| Verifier::new(jwk, now)) {
            Ok(key) if json::to_value(&key.algorithm) == header.alg => {
                candidates.push((key, header.kid, signature))
            }
            Ok(_) => {
                problem =
                    format!("the key {:?} is not for the algorithm {}", header.kid, header.alg)
            }
            Err(why) => problem = format!("the key {:?} {why}", header.kid),
        }
    }
    if candidates.is_empty() {
        return Err(SetupError(problem));
    }
    for &form in forms {
        let payload = form.payload(served, card);
        let encoded = BASE64URL.encode(digest::canonical(&payload));
        for (key, key_id, signature) in &candidates {
            if key.verifies(
                format!("{}.{encoded}", signature.protected).as_bytes(),
                &signature.signature,
            ) {
                return Ok(Signed { payload, form, key_id: key_id.clone() });
            }
        }
    }
    Err(SetupError(
        "the signature does not match: the card was edited, or signed by another key".into(),
    ))
}
