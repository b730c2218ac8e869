//! Verifying tokens, with a cache of each provider's keys and of the tokens that they verified.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_protocol::{Error, Timestamp, json};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::claims::{audiences, unverified_claims};
use super::discovery::published_keys;
use super::settings::Oidc;
use crate::error::unauthenticated;
use crate::{Caller, KeySet};

/// Limits how long a key still works after the provider has withdrawn it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// Limits how often tokens with unknown keys can make us fetch the provider's keys.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
/// How far the provider's clock may be ahead of ours. Expiry gets no such grace.
const CLOCK_SKEW_SECONDS: u64 = 60;
const MAX_CACHED_TOKENS: usize = 10_000;

pub(crate) struct Provider {
    pub settings: Oidc,
    cache: RwLock<Cache>,
    /// When the last fetch ended. The lock is held during a fetch, so that concurrent requests
    /// share one.
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Cache {
    keys: Arc<KeySet>,
    /// The caller of each token that `keys` verified, by the token's hash. New keys empty it.
    callers: HashMap<[u8; 32], Caller>,
}

impl Provider {
    pub fn new(settings: Oidc) -> Self {
        Self { settings, cache: RwLock::default(), last_fetch: Default::default() }
    }

    pub async fn follow_keys(self: Arc<Self>) {
        loop {
            // Fetch however recent the last fetch was, since a caller that disconnected may have
            // cut that one short.
            self.refresh(Duration::ZERO).await;
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Fetches the keys, unless that was done within `unless_within`. A failure keeps the old keys,
    /// so that we go on serving while the provider is down.
    async fn refresh(&self, unless_within: Duration) {
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_some_and(|at| at.elapsed() < unless_within) {
            return;
        }
        // Set before the fetch too, or callers that disconnect could each start one.
        *last_fetch = Some(Instant::now());
        match published_keys(self.settings.issuer()).await {
            Ok(keys) if keys == *self.cache.read().keys => {}
            Ok(keys) => {
                *self.cache.write() = Cache { keys: Arc::new(keys), callers: HashMap::new() }
            }
            Err(error) => {
                tracing::warn!(
                    cause = ?error.0,
                    "the identity provider's keys could not be fetched; those already known stay"
                )
            }
        }
        *last_fetch = Some(Instant::now());
    }

    fn cached_caller(&self, hash: &[u8; 32]) -> Option<Caller> {
        self.cache
            .read()
            .callers
            .get(hash)
            .filter(|caller| caller.expires > Some(Timestamp::now()))
            .cloned()
    }

    async fn verify(&self, token: &[u8], hash: [u8; 32]) -> Result<Caller, Error> {
        let wrong = |problem: &str| unauthenticated(format!("the token {problem}"));
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac && header.crit.is_none());
        let header = header.ok_or_else(|| {
            wrong("is not signed with a public-key algorithm that this agent knows")
        })?;
        if key_for(&self.cache.read().keys, &header).is_none() {
            self.refresh(SHORTEST_INTERVAL).await;
        }
        let keys = self.cache.read().keys.clone();
        let key = key_for(&keys, &header)
            .ok_or_else(|| wrong("is signed by a key that this agent does not know"))?;

        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[self.settings.issuer()]);
        let confined = self.settings.confined_audience.as_deref();
        validation.set_audience(
            &[self.settings.audience()].into_iter().chain(confined).collect::<Vec<_>>(),
        );
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        let claims = jsonwebtoken::decode::<Value>(token, &key, &validation)
            .map_err(|error| match error.kind() {
                ErrorKind::ExpiredSignature => wrong("has expired"),
                ErrorKind::ImmatureSignature => wrong("is not valid yet"),
                ErrorKind::InvalidAudience => wrong("is meant for another audience"),
                ErrorKind::MissingRequiredClaim(name) => {
                    wrong(&format!("has no usable `{name}` claim"))
                }
                _ => wrong("does not match its signature"),
            })?
            .claims;
        let expires =
            Timestamp::from_millis((claims["exp"].as_f64().unwrap_or_default() * 1000.0) as i64);
        if expires <= Timestamp::now() {
            return Err(wrong("has expired"));
        }
        let identity = self.settings.identity(&claims).map_err(|problem| wrong(&problem))?;
        let is_confined = Some(audiences(&claims).any(|audience| Some(audience) == confined));
        let caller = Caller { identity: Arc::new(identity), expires: Some(expires), is_confined };

        let mut cache = self.cache.write();
        if Arc::ptr_eq(&cache.keys, &keys) {
            if cache.callers.len() >= MAX_CACHED_TOKENS {
                cache.callers.clear();
            }
            cache.callers.insert(hash, caller.clone());
        }
        Ok(caller)
    }
}

/// The key that a token's header names. A key that states its algorithm is used for no other.
fn key_for(keys: &KeySet, header: &Header) -> Option<DecodingKey> {
    let algorithm = json::to_value(&header.alg);
    let fits = |jwk: &&Value| {
        header.kid.as_ref().map_or(keys.keys().len() == 1, |id| jwk["kid"] == **id)
            && jwk.get("use").is_none_or(|purpose| purpose == "sig")
            && jwk.get("alg").is_none_or(|stated| *stated == algorithm)
    };
    DecodingKey::from_jwk(&Jwk::deserialize(keys.keys().iter().find(fits)?).ok()?).ok()
}
/// Verifies a token, whose SHA-256 is `hash`. Its unverified `iss` only chooses among the providers
/// that we already trust.
pub(crate) async fn authenticate(
    providers: &[Arc<Provider>],
    token: &[u8],
    hash: [u8; 32],
) -> Result<Caller, Error> {
    if let Some(caller) = providers.iter().find_map(|provider| provider.cached_caller(&hash)) {
        return Ok(caller);
    }
    let claims =
        unverified_claims(token).ok_or_else(|| unauthenticated("the bearer token is not valid"))?;
    let provider = providers.iter().find(|provider| claims["iss"] == provider.settings.issuer());
    provider
        .ok_or_else(|| unauthenticated("the token's issuer is not one that this agent trusts"))?
        .verify(token, hash)
        .await
}
