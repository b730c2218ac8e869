//! The `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_gate::settings::{ConfigError, Exposure, Server, Span, Transport, Wants};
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
    command: Option<Vec<Setting>>,
    /// The folder that the command runs in. By default, the config's.
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, Setting>,
    url: Option<Setting>,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    allow_http: bool,
    timeout: Option<Span>,
    /// Whether the whole server is served at `/mcp/NAME`.
    #[serde(default)]
    pub expose: bool,
    /// The tools that change nothing. `*` stands for any text.
    #[serde(default)]
    read_only: Vec<String>,
    /// The tools, resources' URIs and prompts that no caller gets.
    #[serde(default)]
    hide: Vec<String>,
    /// What the server may ask of a caller.
    #[serde(default)]
    relay: Vec<Relayed>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Relayed {
    Sampling,
    Elicitation,
}

impl McpTable {
    pub fn exposure(&self) -> Option<Exposure> {
        self.expose.then(|| Exposure { read_only: self.read_only.clone(), hide: self.hide.clone() })
    }

    pub fn resolve(&self, name: &str, secrets: &mut SecretReader) -> Result<Server, ConfigError> {
        let invalid = |key, problem: &str, advice: &str| {
            Err(ConfigError::new(&["mcp", name, key], problem, advice))
        };
        let is_set = [!self.read_only.is_empty(), !self.hide.is_empty(), !self.relay.is_empty()];
        let mut exposure_keys = ["read_only", "hide", "relay"].into_iter().zip(is_set);
        if let Some((key, _)) = exposure_keys.find(|(_, is_set)| *is_set && !self.expose) {
            let problem = format!("`{key}` applies only to a server that is exposed");
            return invalid(key, &problem, "add `expose = true`, or remove it");
        }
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
            (None, Some(_)) if self.cwd.is_some() => {
                return invalid(
                    "cwd",
                    "`cwd` applies only to a server with a `command`",
                    "remove it",
                );
            }
            (Some(command), None) if !command.is_empty() => {
                let env = self.env.iter().map(|(key, setting)| {
                    Ok((key.clone(), secrets.setting(setting, &["mcp", name, "env", key])?.into()))
                });
                let env = env.collect::<Result<_, ConfigError>>()?;
                let words =
                    command.iter().map(|word| secrets.setting(word, &["mcp", name, "command"]));
                let command = words.collect::<Result<_, _>>()?;
                let folder =
                    self.cwd.as_ref().map_or(secrets.folder.into(), |cwd| secrets.folder.join(cwd));
                if !folder.is_dir() {
                    return invalid(
                        "cwd",
                        "there is no such folder",
                        "the path is relative to the config file",
                    );
                }
                Transport::Stdio { command, env, folder }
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
        // Plans from before there was a `cwd` keep their fingerprints.
        let with_folder = self.cwd.as_ref().map(|cwd| digest::of(&(&fingerprint, cwd)));
        let relay = Wants {
            sampling: self.relay.contains(&Relayed::Sampling),
            elicitation: self.relay.contains(&Relayed::Elicitation),
            ..Wants::default()
        };
        Ok(Server {
            transport,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint: with_folder.unwrap_or(fingerprint),
            relay: self.expose.then_some(relay),
        })
    }

    fn over_http(
        &self,
        name: &str,
        url: &Setting,
        secrets: &mut SecretReader,
    ) -> Result<Transport, ConfigError> {
        let at = ["mcp", name, "url"];
        let url = outbound::url(&secrets.setting(url, &at)?, self.allow_http, &at)?;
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
