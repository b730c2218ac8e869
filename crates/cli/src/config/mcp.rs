//! The `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_gate::settings::{ConfigError, Server, Span, Transport};
use countersign_trust::{TokenSource, digest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::outbound::{self, OAuthTable};
use super::secret::{Secret, Setting, Vault};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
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

impl McpTable {
    pub fn resolve(&self, name: &str, vault: &mut Vault) -> Result<Server, ConfigError> {
        let mistake = |key, problem: &str, advice: &str| {
            Err(ConfigError::new(&["mcp", name, key], problem, advice))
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
                if self.token.is_some()
                    || self.oauth.is_some()
                    || !self.headers.is_empty()
                    || self.allow_http =>
            {
                return mistake(
                    "command",
                    "`token`, `oauth`, `headers` and `allow_http` apply only to a server with a `url`",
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
                    env: env.collect::<Result<_, ConfigError>>()?,
                    folder: vault.folder.into(),
                }
            }
            (None, Some(url)) => self.over_http(name, url, vault)?,
            _ => {
                return mistake(
                    "command",
                    "an MCP server has either a `command` or a `url`",
                    "write command = [\"program\", \"argument\"], or url = \"https://…\"",
                );
            }
        };
        // Secrets count by where they come from, so that rotating one leaves waiting plans valid.
        let fingerprint = digest::of(&(
            &self.command,
            &self.env,
            &self.url,
            &self.headers,
            &self.token,
            &self.oauth,
        ));
        Ok(Server {
            transport,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
            fingerprint,
        })
    }

    fn over_http(
        &self,
        name: &str,
        url: &str,
        vault: &mut Vault,
    ) -> Result<Transport, ConfigError> {
        let url = outbound::url(url, self.allow_http, &["mcp", name, "url"])?;
        // A key can sit anywhere in a URL, and the HTTP library quotes URLs in its errors.
        vault.read.push(url.as_str().into());
        let headers =
            outbound::headers_with_token(&self.headers, &self.token, &["mcp", name], vault)?;
        let credentials =
            self.oauth.as_ref().map(|it| it.resolve(&["mcp", name], vault)).transpose()?;
        Ok(Transport::Http {
            url,
            headers,
            tokens: credentials.map(|it| Box::new(TokenSource::new(it))),
        })
    }
}
