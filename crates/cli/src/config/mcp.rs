//! The `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use countersign_gate::settings::{ConfigError, Server, Span, Transport};
use countersign_trust::{TokenSource, digest};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::outbound::{self, OAuthTable};
use super::secret::{Secret, SecretReader, Setting};
use crate::failure::{Failure, Result};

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
    pub fn resolve(&self, name: &str, secrets: &mut SecretReader) -> Result<Server, ConfigError> {
        let invalid = |key, problem: &str, advice: &str| {
            Err(ConfigError::new(&["mcp", name, key], problem, advice))
        };
        let transport = match (&self.command, &self.url) {
            _ if self.token.is_some() && self.oauth.is_some() => {
                return invalid(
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
                return invalid(
                    "command",
                    "`token`, `oauth`, `headers` and `allow_http` apply only to a server with a \
                     `url`",
                    "give a command its credential in `env`",
                );
            }
            (None, Some(_)) if !self.env.is_empty() => {
                return invalid(
                    "env",
                    "`env` applies only to a server with a `command`",
                    "use `token` or `headers`",
                );
            }
            (Some(command), None) if !command.is_empty() => {
                let env = self.env.iter().map(|(key, setting)| {
                    Ok((key.clone(), secrets.setting(setting, &["mcp", name, "env", key])?.into()))
                });
                Transport::Stdio {
                    command: command.clone(),
                    env: env.collect::<Result<_, ConfigError>>()?,
                    folder: secrets.folder.into(),
                }
            }
            (None, Some(url)) => self.over_http(name, url, secrets)?,
            _ => {
                return invalid(
                    "command",
                    "an MCP server has either a `command` or a `url`",
                    "write command = [\"program\", \"argument\"], or url = \"https://…\"",
                );
            }
        };
        // The fingerprint covers where each secret comes from, and not its value, so that rotating
        // one leaves waiting plans valid.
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
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint,
        })
    }

    fn over_http(
        &self,
        name: &str,
        url: &str,
        secrets: &mut SecretReader,
    ) -> Result<Transport, ConfigError> {
        let url = outbound::url(url, self.allow_http, &["mcp", name, "url"])?;
        // Treat the URL as a secret: a key can sit anywhere in it, and the HTTP library quotes URLs
        // in its errors.
        secrets.seen.push(url.as_str().into());
        let headers =
            outbound::headers_with_token(&self.headers, &self.token, &["mcp", name], secrets)?;
        let credentials =
            self.oauth.as_ref().map(|oauth| oauth.resolve(&["mcp", name], secrets)).transpose()?;
        Ok(Transport::Http {
            url,
            headers,
            tokens: credentials.map(|credentials| Box::new(TokenSource::new(credentials))),
        })
    }
}

/// The server that a `[mcp.NAME]` table's text describes, and the secrets that it names.
pub fn load_server(name: &str, table: &str, folder: &Path) -> Result<(Server, Vec<SecretString>)> {
    let table: McpTable = toml::from_str(table).map_err(|error| Failure::usage(error.message()))?;
    let mut secrets = SecretReader::new(folder);
    let server = table
        .resolve(name, &mut secrets)
        .map_err(|error| Failure::usage(error.problem).hint(error.advice))?;
    Ok((server, secrets.seen))
}
