//! The `[agents.NAME]` tables.

use std::collections::BTreeMap;
use std::path::Path;

use countersign_gate::settings::{ConfigError, Span, agent, check_name};
use countersign_trust::digest;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::backend_keys::{DEFAULT_TIMEOUT, EndpointKeys};
use super::outbound::OAuthTable;
use super::secret::{Secret, SecretReader, Setting};
use crate::failure::{Failure, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FrontedTable {
    /// The agent's base URL, or that of its card.
    url: Setting,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    allow_http: bool,
    /// How long the agent may be silent about a task.
    timeout: Option<Span>,
}

impl FrontedTable {
    pub fn resolve(
        &self,
        name: &str,
        secrets: &mut SecretReader,
    ) -> Result<agent::Settings, ConfigError> {
        let (table, Self { url, token, oauth, headers, .. }) = (["agents", name], self);
        check_name(name, "an agent's name").map_err(|error| error.under(&table))?;
        // `files.x` could be a tool of the exposed backend `files`, and `..` is no segment of a
        // path.
        if name.contains('.') {
            return Err(ConfigError::new(
                &table,
                "an agent's name has no `.`",
                "write `-` instead",
            ));
        }
        let keys = EndpointKeys { url, token, oauth, headers, allow_http: self.allow_http };
        let endpoint = keys.resolve(&table, secrets)?;
        if matches!(url, Setting::Secret(_)) {
            secrets.remember_parts(&endpoint.url);
        }
        Ok(agent::Settings {
            endpoint,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint: digest::of(&(table, url, headers, token, oauth)),
        })
    }
}

/// Loads the body of one table, for `init`. It also returns the secrets that the table names.
pub fn load_agent(
    name: &str,
    table: &str,
    folder: &Path,
) -> Result<(agent::Settings, Vec<SecretString>)> {
    let table: FrontedTable = toml::from_str(table).map_err(Failure::other)?;
    let mut secrets = SecretReader::new(folder);
    let agent = table.resolve(name, &mut secrets);
    let agent = agent.map_err(|error| Failure::usage(error.problem).hint(error.advice))?;
    Ok((agent, secrets.seen))
}
