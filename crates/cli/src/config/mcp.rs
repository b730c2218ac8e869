//! The `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use countersign_gate::settings::{
    BackendSettings, ConfigError, Exposure, Server, Span, Transport, Wants,
};
use countersign_trust::digest;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::backend_keys::{self, DEFAULT_TIMEOUT, EndpointKeys, Resolved};
use super::outbound::OAuthTable;
use super::secret::{Secret, SecretReader, Setting};
use crate::failure::{Failure, Result};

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
    expose: bool,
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
    pub fn exposure(&self, name: &str) -> Result<Option<Exposure>, ConfigError> {
        backend_keys::exposure(self.expose, [&self.read_only, &self.hide], &["mcp", name])
    }

    pub fn resolve(&self, name: &str, secrets: &mut SecretReader) -> Result<Resolved, ConfigError> {
        let table = ["mcp", name];
        let invalid = |key, problem: &str, advice: &str| {
            Err(ConfigError::new(&[key], problem, advice).under(&table))
        };
        let exposure = self.exposure(name)?;
        if !self.relay.is_empty() && !self.expose {
            return Err(backend_keys::needs_expose("relay").under(&table));
        }
        let transport = match (&self.command, &self.url) {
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
                let environment = backend_keys::environment(&self.env, &self.cwd, &table, secrets)?;
                let words =
                    command.iter().map(|word| secrets.setting(word, &["mcp", name, "command"]));
                Transport::Stdio { command: words.collect::<Result<_, _>>()?, environment }
            }
            (None, Some(url)) => {
                let Self { token, oauth, headers, .. } = self;
                let keys = EndpointKeys { url, token, oauth, headers, allow_http: self.allow_http };
                let endpoint = keys.resolve(&table, secrets)?;
                // Treat the URL as a secret: a key can sit anywhere in it, and the HTTP library
                // quotes URLs in its errors.
                secrets.seen.push(endpoint.url.as_str().into());
                Transport::Http(endpoint.into())
            }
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
        let server = Server {
            transport,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint: with_folder.unwrap_or(fingerprint),
            relay: self.expose.then_some(relay),
        };
        Ok((BackendSettings::Mcp(server), exposure))
    }
}

/// The server that a `[mcp.NAME]` table's text describes, and the secrets that it names.
pub fn load_server(
    name: &str,
    table: &str,
    folder: &Path,
) -> Result<(Resolved, Vec<SecretString>)> {
    let table: McpTable = toml::from_str(table).map_err(|error| Failure::usage(error.message()))?;
    let mut secrets = SecretReader::new(folder);
    let server = table
        .resolve(name, &mut secrets)
        .map_err(|error| Failure::usage(error.problem).hint(error.advice))?;
    Ok((server, secrets.seen))
}
