//! An agent's own keys, through rotation and revocation.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_protocol::Timestamp;
use jsonwebtoken::Algorithm;
use serde::{Deserialize, Serialize};

use crate::{KeySet, MasterKey, SetupError, SigningKey, seal, unseal};

const PURPOSE: &str = "signing keys";

/// ES256 keys for cards, and Ed25519 keys for push notifications, which Standard Webhooks
/// prescribes. There is always a current key of each kind.
#[derive(Clone, Debug, Default)]
pub struct KeyRing {
    keys: Vec<(StoredKey, SigningKey)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredKey {
    pkcs8: String,
    /// When it stops signing. This is set once a newer key replaces it, and both keys sign until
    /// that time.
    expires: Option<Timestamp>,
    revoked: Option<Timestamp>,
}

impl std::fmt::Debug for StoredKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("StoredKey").finish_non_exhaustive()
    }
}

/// One key, as an operator sees it.
#[derive(Debug, Serialize)]
pub struct KeyStatus {
    /// The key's id.
    pub id: String,
    /// `cards` or `webhooks`.
    pub signs: &'static str,
    /// `current`, `retiring`, `expired` or `revoked`.
    pub state: &'static str,
    /// When it stops signing, or stopped.
    pub until: Option<Timestamp>,
}

impl KeyRing {
    /// A ring with fresh keys.
    pub fn generate() -> Result<Self, SetupError> {
        let mut ring = Self::default();
        ring.replenish()?;
        Ok(ring)
    }

    /// Makes new keys. The old ones go on signing beside them until `expires`.
    pub fn rotate(&mut self, expires: Timestamp) -> Result<(), SetupError> {
        for (stored, _) in &mut self.keys {
            stored.expires.get_or_insert(expires);
        }
        self.replenish()
    }

    /// Withdraws a key at once, and replaces it if it was current.
    pub fn revoke(&mut self, id: &str, now: Timestamp) -> Result<(), SetupError> {
        let found = self.keys.iter_mut().find(|(_, key)| key.id() == id);
        let (stored, _) =
            found.ok_or_else(|| SetupError(format!("this agent has no key {id:?}")))?;
        stored.revoked.get_or_insert(now);
        self.replenish()
    }

    /// Generates a key of each kind that has no current one.
    pub fn replenish(&mut self) -> Result<(), SetupError> {
        for algorithm in [Algorithm::ES256, Algorithm::EdDSA] {
            let current = |(stored, key): &(StoredKey, SigningKey)| {
                key.algorithm() == algorithm && stored.expires.is_none() && stored.revoked.is_none()
            };
            if self.keys.iter().any(current) {
                continue;
            }
            let pkcs8 = match algorithm {
                Algorithm::EdDSA => Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()),
                _ => EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)
                    .and_then(|pair| pair.to_pkcs8v1()),
            };
            let pkcs8 = pkcs8.map_err(|_| SetupError("a key could not be generated".into()))?;
            let stored =
                StoredKey { pkcs8: BASE64_STANDARD.encode(&pkcs8), expires: None, revoked: None };
            self.keys.insert(0, (stored, SigningKey::from_der(pkcs8.as_ref())?));
        }
        Ok(())
    }

    fn signers(&self, algorithm: Algorithm, now: Timestamp) -> Vec<&SigningKey> {
        let live = |stored: &StoredKey| {
            stored.revoked.is_none() && stored.expires.is_none_or(|at| now < at)
        };
        self.keys
            .iter()
            .filter(|(stored, key)| live(stored) && key.algorithm() == algorithm)
            .map(|(_, key)| key)
            .collect()
    }

    /// The keys that sign cards now, newest first.
    pub fn card_keys(&self, now: Timestamp) -> Vec<&SigningKey> {
        self.signers(Algorithm::ES256, now)
    }

    /// The keys that sign push notifications now, newest first.
    pub fn webhook_keys(&self, now: Timestamp) -> Vec<&SigningKey> {
        self.signers(Algorithm::EdDSA, now)
    }

    /// The id of every key that the ring has had.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|(_, key)| key.id())
    }

    /// Whether the ring has ever had this key.
    pub fn has(&self, id: &str) -> bool {
        self.ids().any(|own| own == id)
    }

    /// Whether the ring has this key, and has withdrawn it.
    pub fn is_revoked(&self, id: &str) -> bool {
        self.keys.iter().any(|(stored, key)| key.id() == id && stored.revoked.is_some())
    }

    /// Every key that the ring has had, newest first.
    pub fn statuses(&self, now: Timestamp) -> Vec<KeyStatus> {
        let status = |(stored, key): &(StoredKey, SigningKey)| KeyStatus {
            id: key.id().into(),
            signs: if key.algorithm() == Algorithm::EdDSA { "webhooks" } else { "cards" },
            state: match (stored.revoked, stored.expires) {
                (Some(_), _) => "revoked",
                (_, Some(at)) if at <= now => "expired",
                (_, Some(_)) => "retiring",
                _ => "current",
            },
            until: stored.revoked.or(stored.expires),
        };
        self.keys.iter().map(status).collect()
    }

    /// The next time at which a key expires.
    pub fn next_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        self.keys.iter().filter_map(|(stored, _)| stored.expires).filter(|at| now < *at).min()
    }

    /// The public keys to publish. A replaced key carries `exp`. A revoked key is left out, so that
    /// it fails even in verifiers that know nothing of revocation.
    pub fn public_keys(&self) -> KeySet {
        let published = self.keys.iter().filter(|(stored, _)| stored.revoked.is_none());
        KeySet::new(published.map(|(stored, key)| {
            let mut jwk = key.public_jwk().clone();
            if let Some(expires) = stored.expires {
                jwk["exp"] = (expires.as_millis() / 1000).into();
            }
            jwk
        }))
    }

    /// The public half of every key that the ring has had, revoked ones too, with no expiry.
    pub fn all_public_keys(&self) -> KeySet {
        KeySet::new(self.keys.iter().map(|(_, key)| key.public_jwk().clone()))
    }

    /// The ring in a form that is safe to store.
    pub fn seal(&self, master: &MasterKey) -> String {
        let stored: Vec<_> = self.keys.iter().map(|(stored, _)| stored).collect();
        seal(master, PURPOSE, &stored)
    }

    /// Reads what [`KeyRing::seal`] wrote.
    pub fn open(sealed: &str, master: &MasterKey) -> Result<Self, SetupError> {
        let damaged = || SetupError("the stored signing keys are damaged".into());
        let stored: Vec<StoredKey> = unseal(master, PURPOSE, sealed)?;
        let keys = stored.into_iter().map(|stored| {
            let pkcs8 = BASE64_STANDARD.decode(&stored.pkcs8).map_err(|_| damaged())?;
            Ok((stored, SigningKey::from_der(&pkcs8)?))
        });
        Ok(Self { keys: keys.collect::<Result<_, SetupError>>()? })
    }
}
