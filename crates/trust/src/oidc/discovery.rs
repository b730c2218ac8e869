//! A provider's discovery document.

use std::time::Duration;

use countersign_protocol::json;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::{KeyError, KeySet, http};

const PATH: &str = "/.well-known/openid-configuration";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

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

/// Reads the discovery document at `url`, which must be the one that its own issuer has.
pub async fn discover(url: &str) -> Result<Endpoints, KeyError> {
    let found: Endpoints =
        fetch(&Url::parse(url).map_err(|error| KeyError(format!("{url}: {error}")))?).await?;
    if discovery_url(&found.issuer) != url {
        return Err(KeyError(format!("{url} is for another issuer, {:?}", found.issuer)));
    }
    if !found
        .authorization_endpoint
        .iter()
        .chain(&found.token_endpoint)
        .all(http::is_private_channel)
    {
        return Err(KeyError(format!("{url} names an endpoint that is not HTTPS")));
    }
    Ok(found)
}

/// The keys that this issuer signs with.
pub async fn published_keys(issuer: &str) -> Result<KeySet, KeyError> {
    let endpoints = discover(&discovery_url(issuer)).await?;
    if endpoints.issuer != issuer {
        return Err(KeyError(format!(
            "the provider calls itself {:?}; set the issuer to exactly that",
            endpoints.issuer
        )));
    }
    fetch(&endpoints.jwks_uri).await
}

async fn fetch<T: DeserializeOwned>(url: &Url) -> Result<T, KeyError> {
    let wrong = |problem: String| KeyError(format!("{url}: {problem}"));
    if !http::is_private_channel(url) {
        return Err(wrong("it is not HTTPS".into()));
    }
    let get = async {
        let response = http::builder().timeout(TIMEOUT).build()?.get(url.clone()).send().await?;
        http::read_body(response.error_for_status()?, MAX_BYTES).await
    };
    let body = get.await.map_err(|error| wrong(http::describe(error)))?;
    body.and_then(|it| json::parse(&it, json::DEFAULT_MAX_DEPTH))
        .map_err(|error| wrong(error.to_string()))
}
