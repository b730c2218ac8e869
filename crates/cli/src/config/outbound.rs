//! What the tables for other servers have in common: an address, headers and OAuth credentials.

use std::collections::BTreeMap;

use countersign_gate::settings::ConfigError;
use countersign_trust::ClientCredentials;
use countersign_trust::http::{is_private_channel, secret_header};
use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::secret::{Secret, SecretReader, Setting};

pub fn url(text: &str, allow_http: bool, path: &[&str]) -> Result<Url, ConfigError> {
    match Url::parse(text) {
        Ok(url) if is_private_channel(&url) || allow_http && url.scheme() == "http" => Ok(url),
        Ok(url) if url.scheme() == "http" => Err(ConfigError::new(
            path,
            "plain HTTP to another machine exposes what is sent",
            "use https, or set `allow_http = true` on a network that you trust",
        )),
        _ => Err(ConfigError::new(
            path,
            "this is not an http or https URL",
            "write it as \"https://host/path\"",
        )),
    }
}

fn header(
    name: &str,
    value: String,
    path: &[&str],
) -> Result<(HeaderName, HeaderValue), ConfigError> {
    secret_header(name, &value).ok_or_else(|| {
        ConfigError::new(
            path,
            "this cannot be sent as an HTTP header",
            "remove line breaks and control characters",
        )
    })
}

/// Resolves a table's `headers`. `table` is that table's path, for errors.
pub fn headers(
    settings: &BTreeMap<String, Setting>,
    table: &[&str],
    secrets: &mut SecretReader,
) -> Result<HeaderMap, ConfigError> {
    let resolve = |(name, setting): (&String, _)| {
        let path = [table, &["headers", name]].concat();
        header(name, secrets.setting(setting, &path)?, &path)
    };
    settings.iter().map(resolve).collect()
}

/// As `headers`, with the table's `token` as a bearer credential.
pub fn headers_with_token(
    settings: &BTreeMap<String, Setting>,
    token: &Option<Secret>,
    table: &[&str],
    secrets: &mut SecretReader,
) -> Result<HeaderMap, ConfigError> {
    let mut headers = headers(settings, table, secrets)?;
    let path = [table, &["token"]].concat();
    if let Some(token) = token {
        let value = format!("Bearer {}", secrets.secret(token, &path)?);
        headers.extend([header("authorization", value, &path)?]);
    }
    Ok(headers)
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuthTable {
    token_url: String,
    client_id: Setting,
    client_secret: Secret,
    #[serde(default)]
    scopes: Vec<String>,
    resource: Option<String>,
}

impl OAuthTable {
    pub fn resolve(
        &self,
        table: &[&str],
        secrets: &mut SecretReader,
    ) -> Result<ClientCredentials, ConfigError> {
        let at = |key| [table, &["oauth", key]].concat();
        let id = secrets.setting(&self.client_id, &at("client_id"))?;
        let secret = secrets.secret(&self.client_secret, &at("client_secret"))?;
        let credentials = ClientCredentials::new(&self.token_url, id, secret).map_err(|error| {
            ConfigError::new(
                &at("token_url"),
                error.to_string(),
                "write it as \"https://host/oauth/token\"",
            )
        })?;
        let credentials = credentials.with_scopes(&self.scopes);
        Ok(match &self.resource {
            Some(resource) => credentials.with_resource(resource),
            None => credentials,
        })
    }
}
