//! The `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_gate::settings::{Mistake, Server, Span, Transport};
use countersign_trust::{ClientCredentials, TokenSource, digest, http::is_private_channel};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::secret::{Secret, Setting, Vault};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpTable {
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, Setting>,
    url: Option<String>,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    allow_http: bool,
    timeout: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OAuthTable {
    token_url: String,
    client_id: Setting,
    client_secret: Secret,
    #[serde(default)]
    scopes: Vec<String>,
    resource: Option<String>,
}

impl OAuthTable {
    fn resolve(&self, name: &str, vault: &mut Vault) -> Result<Box<TokenSource>, Mistake> {
        let at = |key| ["mcp", name, "oauth", key];
        let (id, secret) = (
            vault.setting(&self.client_id, &at("client_id"))?,
            vault.secret(&self.client_secret, &at("client_secret"))?,
        );
        let credentials = ClientCredentials::new(&self.token_url, id, secret).map_err(|error| {
            Mistake::new(
                &at("token_url"),
                error.to_string(),
                "write it as \"https://host/oauth/token\"",
            )
        })?;
        let credentials = self
            .resource
            .iter()
            .fold(credentials.with_scopes(&self.scopes), ClientCredentials::with_resource);
        Ok(Box::new(TokenSource::new(credentials)))
    }
}

impl McpTable {
    pub fn resolve(&self, name: &str, vault: &mut Vault) -> Result<Server, Mistake> {
        let mistake = |key, problem: &str, advice: &str| {
            Err(Mistake::new(&["mcp", name, key], problem, advice))
        };
        let transport = match (&self.command, &self.url) {
            _ if self.token.is_some() && self.oauth.is_some() => {
                return mistake(
                    "token",
                    "a server has either a `token` or `oauth`",
                    "remove one of them",
                );
            }
            (Some(_), None)
                if self.token.is_some() || self.oauth.is_some() || !self.headers.is_empty() =>
            {
                return mistake(
                    "command",
                    "`token`, `oauth` and `headers` apply only to a server with a `url`",
                    "give a command its credential in `env`",
                );
            }
            (None, Some(_)) if !self.env.is_empty() => {
                return mistake(
                    "env",
                    "`env` applies only to a server with a `command`",
                    "use `token` or `headers`",
                );
            }
            (Some(command), None) if !command.is_empty() => {
                let env = self.env.iter().map(|(key, it)| {
                    Ok((key.clone(), vault.setting(it, &["mcp", name, "env", key])?.into()))
                });
                Transport::Stdio {
                    command: command.clone(),
                    env: env.collect::<Result<_, Mistake>>()?,
                    folder: vault.folder.into(),
                }
            }
            (None, Some(url)) => match Url::parse(url) {
                Ok(url)
                    if is_private_channel(&url) || self.allow_http && url.scheme() == "http" =>
                {
                    // A key can sit anywhere in a URL, and the HTTP library quotes URLs in its errors.
                    vault.read.push(url.as_str().into());
                    let tokens =
                        self.oauth.as_ref().map(|it| it.resolve(name, vault)).transpose()?;
                    Transport::Http { url, headers: self.headers(name, vault)?, tokens }
                }
                Ok(url) if url.scheme() == "http" => {
                    return mistake(
                        "url",
                        "plain HTTP to another machine exposes the credential",
                        "use https, or set `allow_http = true` on a network that you trust",
                    );
                }
                _ => {
                    return mistake(
                        "url",
                        "this is not an http or https URL",
                        "write it as \"https://host/mcp\"",
                    );
                }
            },
            _ => {
                return mistake(
                    "command",
                    "an MCP server has either a `command` or a `url`",
                    "write command = [\"program\", \"argument\"], or url = \"https://…\"",
                );
            }
        };
        // Secrets count by where they come from, so that rotating one leaves waiting plans valid.
        let fingerprint = digest::of(&(&self.command, &self.env, &self.url, &self.headers));
        Ok(Server {
            transport,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
            fingerprint,
        })
    }

    fn headers(&self, name: &str, vault: &mut Vault) -> Result<HeaderMap, Mistake> {
        let mut headers = HeaderMap::new();
        let mut add = |key: &str, value: String, path: &[&str]| {
            let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
            let (key, mut value) = header.ok_or_else(|| {
                Mistake::new(
                    path,
                    "this cannot be sent as an HTTP header",
                    "remove line breaks and control characters",
                )
            })?;
            value.set_sensitive(true);
            headers.insert(key, value);
            Ok::<_, Mistake>(())
        };
        for (key, setting) in &self.headers {
            let path = ["mcp", name, "headers", key];
            add(key, vault.setting(setting, &path)?, &path)?;
        }
        if let Some(token) = &self.token {
            let path = ["mcp", name, "token"];
            add("authorization", format!("Bearer {}", vault.secret(token, &path)?), &path)?;
        }
        Ok(headers)
    }
}
