//! Public keys.

use countersign_protocol::{Timestamp, json};
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::SetupError;

/// A JSON Web Key Set.
///
/// A key is not accepted once its `exp` (seconds since the epoch) has passed, or if it has a
/// `revoked` member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    keys: Vec<Value>,
}

impl KeySet {
    /// A set of these JWKs.
    pub fn new(keys: impl IntoIterator<Item = Value>) -> Self {
        Self { keys: keys.into_iter().collect() }
    }

    /// Reads a JWKS document.
    pub fn from_json(text: &[u8]) -> Result<Self, SetupError> {
        json::parse(text, json::DEFAULT_MAX_DEPTH)
            .map_err(|error| SetupError(format!("not a JSON Web Key Set: {error}")))
    }

    /// The JWKs.
    pub fn keys(&self) -> &[Value] {
        &self.keys
    }

    pub(crate) fn find(&self, id: &str) -> Option<&Value> {
        self.keys.iter().find(|key| key["kid"] == id)
    }
}

/// A key that may verify signatures now, with the one algorithm that its type allows.
pub(crate) struct Verifier {
    pub algorithm: Algorithm,
    key: DecodingKey,
}

impl Verifier {
    /// Checks that a JWK is usable at `now`. The error completes the sentence "the key …".
    pub fn new(jwk: &Value, now: Timestamp) -> Result<Self, &'static str> {
        if !matches!(jwk["revoked"], Value::Null | Value::Bool(false)) {
            return Err("has been revoked");
        }
        if !jwk["exp"].is_null()
            && jwk["exp"].as_f64().is_none_or(|exp| exp * 1000.0 <= now.as_millis() as f64)
        {
            return Err("has expired");
        }
        if jwk["use"].as_str().is_some_and(|purpose| purpose != "sig") {
            return Err("is not for signatures");
        }
        let jwk = Jwk::deserialize(jwk).map_err(|_| "is malformed")?;
        let algorithm = match &jwk.algorithm {
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                Algorithm::ES256
            }
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                Algorithm::EdDSA
            }
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            _ => return Err("is not for ES256, EdDSA or RS256"),
        };
        Ok(Self { algorithm, key: DecodingKey::from_jwk(&jwk).map_err(|_| "is malformed")? })
    }

    /// Whether this key signed `message`. `signature` is in base64url.
    pub fn verifies(&self, message: &[u8], signature: &str) -> bool {
        jsonwebtoken::crypto::verify(signature, message, &self.key, self.algorithm).unwrap_or(false)
    }
}
