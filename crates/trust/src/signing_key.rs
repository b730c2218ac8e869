//! One private key.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::json;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::Value;

use crate::SetupError;

/// A private key for ES256, EdDSA or RS256. Its id is its RFC 7638 thumbprint.
#[derive(Clone)]
pub struct SigningKey {
    algorithm: Algorithm,
    key: EncodingKey,
    /// The same key, if it is P-256. Parsing one takes longer than signing with it.
    parsed: Option<Arc<EcdsaKeyPair>>,
    id: String,
    public: Value,
}

impl SigningKey {
    /// Reads an unencrypted P-256, Ed25519 or RSA key in PEM.
    pub fn from_pem(pem: &[u8]) -> Result<Self, SetupError> {
        let der = PrivateKeyDer::from_pem_slice(json::without_bom(pem))
            .map_err(|_| SetupError("expected an unencrypted private key in PEM".into()))?;
        Self::from_der(der.secret_der())
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, SetupError> {
        let parsed = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der);
        let parsed = parsed.ok().map(Arc::new);
        let (algorithm, key) = if let Some(pair) = &parsed {
            let pkcs8 = pair.to_pkcs8v1().map_err(unusable)?;
            (Algorithm::ES256, EncodingKey::from_ec_der(pkcs8.as_ref()))
        } else if let Ok(pair) = Ed25519KeyPair::from_pkcs8(der) {
            let pkcs8 = pair.to_pkcs8v1().map_err(unusable)?;
            (Algorithm::EdDSA, EncodingKey::from_ed_der(pkcs8.as_ref()))
        } else {
            (Algorithm::RS256, EncodingKey::from_rsa_der(rsa_body(der)))
        };
        let mut public = Jwk::from_encoding_key(&key, algorithm).map_err(unusable)?;
        let id = public.thumbprint(ThumbprintHash::SHA256).map_err(unusable)?;
        public.common.key_id = Some(id.clone());
        public.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self { algorithm, key, parsed, id, public: json::to_value(&public) })
    }

    /// The key's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The public half, as a JWK.
    pub fn public_jwk(&self) -> &Value {
        &self.public
    }

    pub(crate) fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SetupError> {
        if let Some(pair) = &self.parsed {
            return Ok(pair.sign(&SystemRandom::new(), message).map_err(unusable)?.as_ref().into());
        }
        let signature =
            jsonwebtoken::crypto::sign(message, &self.key, self.algorithm).map_err(unusable)?;
        BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(unusable)
    }
}

/// The PKCS#1 form of an RSA key: unwrapped if the key is in PKCS#8, and otherwise as it is.
fn rsa_body(der: &[u8]) -> &[u8] {
    pkcs8::PrivateKeyInfo::try_from(der).map_or(der, |info| info.private_key)
}

fn unusable(_: impl Sized) -> SetupError {
    SetupError("the key is not a P-256, Ed25519 or RSA (2048 bits or more) private key".into())
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SigningKey").field("id", &self.id).finish_non_exhaustive()
    }
}
