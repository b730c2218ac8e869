//! Access tokens from an OpenID Connect provider.

mod claims;
mod discovery;
mod provider;

use std::sync::Arc;

use countersign_protocol::Error;
use serde_json::Value;

pub use self::claims::{
    Oidc, reads_scopes, serves_tenant, supposed_caller, with_default_confined_audience,
    with_settings_applied,
};
pub use self::discovery::{Endpoints, discover, discovery_url, published_keys};
pub(crate) use self::provider::Provider;
use crate::Caller;
use crate::authenticator::refuse;

/// Bounds the work that a token from anyone can ask for.
const MAX_TOKEN_BYTES: usize = 32 << 10;

/// A JWT's claims, with nothing checked.
pub fn unverified_claims(token: &[u8]) -> Option<Value> {
    (token.len() <= MAX_TOKEN_BYTES)
        .then(|| jsonwebtoken::dangerous::insecure_decode_claims(token).ok())?
}

/// The audiences that some claims name.
pub fn audiences(claims: &Value) -> impl Iterator<Item = &str> {
    claims::texts(&claims["aud"])
}

/// `hash` is the token's. Its own `iss` only chooses among the providers that we already trust.
pub(crate) async fn authenticate(
    providers: &[Arc<Provider>],
    token: &[u8],
    hash: [u8; 32],
) -> Result<Caller, Error> {
    if let Some(known) = providers.iter().find_map(|it| it.recall(&hash)) {
        return Ok(known);
    }
    let claims = unverified_claims(token).ok_or_else(|| refuse("the bearer token is not valid"))?;
    let provider = providers.iter().find(|it| claims["iss"] == it.settings.issuer());
    provider
        .ok_or_else(|| refuse("the token's issuer is not one that this agent trusts"))?
        .verify(token, hash)
        .await
}
