//! A provider's discovery document.

use serde::Deserialize;
use url::Url;

use crate::{KeySet, SetupError, http};

const PATH: &str = "/.well-known/openid-configuration";

/// What we use of a provider's discovery document.
#[derive(Clone, Debug, Deserialize)]
pub struct Endpoints {
    /// The `iss` of its tokens.
    pub issuer: String,
    /// Where its keys are.
    pub jwks_uri: Url,
    /// Where a person signs in.
    pub authorization_endpoint: Option<Url>,
    /// Where tokens are issued.
    pub token_endpoint: Option<Url>,
}

/// Where an issuer's discovery document is.
pub fn discovery_url(issuer: &str) -> String {
    format!("{}{PATH}", issuer.trim_end_matches('/'))
}

/// Fetches the discovery document at `url`. It is refused unless `url` is the discovery URL of the
/// issuer that it names.
pub async fn discover(url: &str) -> Result<Endpoints, SetupError> {
    let parsed = Url::parse(url).map_err(|error| SetupError(format!("{url}: {error}")))?;
    let found: Endpoints = http::get_json(&parsed).await?;
    if discovery_url(&found.issuer) != url {
        return Err(SetupError(format!("{url} is for another issuer, {:?}", found.issuer)));
    }
    let mut endpoints = found.authorization_endpoint.iter().chain(&found.token_endpoint);
    if !endpoints.all(http::is_private_channel) {
        return Err(SetupError(format!("{url} names an endpoint that is not HTTPS")));
    }
    Ok(found)
}

/// The keys that this issuer signs with.
pub async fn published_keys(issuer: &str) -> Result<KeySet, SetupError> {
    let endpoints = discover(&discovery_url(issuer)).await?;
    if endpoints.issuer != issuer {
        return Err(SetupError(format!(
            "the provider calls itself {:?}; set the issuer to exactly that",
            endpoints.issuer
        )));
    }
    http::get_json(&endpoints.jwks_uri).await
}
