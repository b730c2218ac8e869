//! Verifying tokens, with a cache of each provider's keys and of the tokens that they verified.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use countersign_protocol::{Error, Timestamp, json};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::claims::{check_email, is_for, is_id_token, unverified_claims};
use super::settings::{Oidc, person_claim};
use crate::error::unauthenticated;
use crate::{Caller, Identity, KeySet, digest};

/// Limits how long a key still works after the provider has withdrawn it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// Limits how often tokens with unknown keys can make us fetch the provider's keys.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
/// How far the provider's clock may be ahead of ours. Expiry gets no such grace.
const CLOCK_SKEW_SECONDS: u64 = 60;
const MAX_CACHED_TOKENS: usize = 10_000;

/// Keeps each provider's latest keys, for a start while that provider is down.
#[async_trait]
pub trait KeyMemory: Send + Sync {
    /// The keys that were saved last, if they can be read.
    async fn load(&self, issuer: &str) -> Option<KeySet>;

    /// Called after every fetch, so a failure can be left to the next.
    async fn save(&self, issuer: &str, keys: &KeySet);
}

pub(crate) struct Provider {
    pub settings: Oidc,
    memory: Option<Arc<dyn KeyMemory>>,
    fetched: tokio::sync::Notify,
    cache: RwLock<Cache>,
    /// When the last fetch ended. The lock is held during a fetch, so that concurrent requests
    /// share one.
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Cache {
    keys: Arc<KeySet>,
    /// Whether `keys` were fetched or loaded, even if there are none.
    is_known: bool,
    /// The caller of each token that `keys` verified, by the token's hash. New keys empty it.
    callers: HashMap<[u8; 32], Caller>,
}

struct Decoded {
    /// The header's `typ`.
    kind: Option<String>,
    claims: Value,
    expires: Timestamp,
    /// The keys, of which one signed it.
    keys: Arc<KeySet>,
}

fn wrong(problem: &str) -> Error {
    unauthenticated(format!("the token {problem}"))
}

impl Provider {
    pub fn new(settings: Oidc, memory: Option<Arc<dyn KeyMemory>>) -> Self {
        let (fetched, cache, last_fetch) = Default::default();
        Self { settings, memory, fetched, cache, last_fetch }
    }

    pub async fn follow_keys(self: Arc<Self>) {
        tokio::join!(self.keep_fetching(), self.keep_saving());
    }

    async fn keep_saving(&self) {
        while let Some(memory) = &self.memory {
            self.fetched.notified().await;
            let keys = self.cache.read().keys.clone();
            memory.save(self.settings.issuer(), &keys).await;
        }
    }

    async fn keep_fetching(&self) {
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
        let issuer = self.settings.issuer();
        match self.settings.gate_options.discovery.keys(issuer).await {
            Ok((_, keys)) => {
                self.take_up(keys);
                self.fetched.notify_one();
            }
            Err(error) => {
                tracing::warn!(
                    cause = ?error.0,
                    "the identity provider's keys could not be fetched; those already known stay"
                );
                let memory = self.memory.as_ref().filter(|_| !self.cache.read().is_known);
                if let Some(memory) = memory
                    && let Some(keys) = memory.load(issuer).await
                {
                    self.take_up(keys);
                }
            }
        }
        *last_fetch = Some(Instant::now());
    }

    fn take_up(&self, keys: KeySet) {
        let mut cache = self.cache.write();
        if keys != *cache.keys {
            *cache = Cache { keys: Arc::new(keys), ..Cache::default() };
        }
        cache.is_known = true;
    }

    fn cached_caller(&self, hash: &[u8; 32]) -> Option<Caller> {
        self.cache
            .read()
            .callers
            .get(hash)
            .filter(|caller| caller.expires > Some(Timestamp::now()))
            .cloned()
    }

    /// Checks a JWT's signature, issuer, audience and times.
    async fn decode(&self, token: &[u8], audiences: &[&str]) -> Result<Decoded, Error> {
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
        validation.set_audience(audiences);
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
        Ok(Decoded { kind: header.typ, claims, expires, keys })
    }

    /// The person whom the provider has just signed in. `nonce` is the one that was sent to it for
    /// this sign-in.
    pub async fn verify_id_token(&self, token: &str, nonce: &str) -> Result<Identity, Error> {
        let client = self.settings.gate_options.sign_in_client.as_deref();
        let client = client.ok_or_else(|| wrong("is from a provider that has no client here"))?;
        let claims = self.decode(token.as_bytes(), &[client]).await?.claims;
        if claims.get("azp").is_some_and(|party| party != client) {
            return Err(wrong("was issued to another client"));
        }
        if !claims["nonce"].as_str().is_some_and(|theirs| digest::secrets_match(theirs, nonce)) {
            return Err(wrong("belongs to another sign-in"));
        }
        if person_claim(&self.settings) == Some("email") {
            check_email(&claims).map_err(wrong)?;
        }
        self.settings.identity(&claims).map_err(|problem| wrong(&problem))
    }

    async fn verify(&self, token: &[u8], hash: [u8; 32]) -> Result<Caller, Error> {
        let Oidc { gate_options, confined_audience, .. } = &self.settings;
        if gate_options.is_only_for_sign_in {
            return Err(wrong("is from a provider that people sign in with; it gives no access"));
        }
        let confined = confined_audience.as_deref();
        let audiences = Vec::from_iter([self.settings.audience()].into_iter().chain(confined));
        let Decoded { kind, claims, expires, keys } = self.decode(token, &audiences).await?;
        if is_id_token(kind.as_deref(), &claims, gate_options.sign_in_client.as_deref()) {
            return Err(wrong("is an ID token, which gives no access; send an access token"));
        }
        let identity = self.settings.identity(&claims).map_err(|problem| wrong(&problem))?;
        let is_confined = Some(confined.is_some_and(|audience| is_for(&claims, audience)));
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
