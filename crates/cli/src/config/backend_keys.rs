//! The keys that the tables of several kinds of backend have.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::declared::Mistake;
use countersign_gate::settings::http::Endpoint;
use countersign_gate::settings::{BackendSettings, ConfigError, Environment, Exposure, check_name};
use countersign_trust::TokenSource;

use super::outbound::{self, OAuthTable};
use super::secret::{Secret, SecretReader, Setting};

/// A backend, and how it is served whole if it is.
pub type Resolved = (BackendSettings, Option<Exposure>);

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Resolves `env` and `cwd`. `table` is their table's path, for errors.
pub fn environment(
    env: &BTreeMap<String, Setting>,
    cwd: &Option<PathBuf>,
    table: &[&str],
    secrets: &mut SecretReader,
) -> Result<Environment, ConfigError> {
    let variables = env.iter().map(|(key, setting)| {
        Ok((key.clone(), secrets.setting(setting, &[table, &["env", key]].concat())?.into()))
    });
    let variables = variables.collect::<Result<_, ConfigError>>()?;
    let folder = cwd.as_ref().map_or(secrets.folder.into(), |cwd| secrets.folder.join(cwd));
    if !folder.is_dir() {
        let advice = "the path is relative to the config file";
        return Err(ConfigError::new(&["cwd"], "there is no such folder", advice).under(table));
    }
    Ok(Environment { variables, folder })
}

/// The keys of a backend on HTTP.
pub struct EndpointKeys<'a> {
    pub url: &'a Setting,
    pub token: &'a Option<Secret>,
    pub oauth: &'a Option<OAuthTable>,
    pub headers: &'a BTreeMap<String, Setting>,
    pub allow_http: bool,
}

impl EndpointKeys<'_> {
    pub fn resolve(
        &self,
        table: &[&str],
        secrets: &mut SecretReader,
    ) -> Result<Endpoint, ConfigError> {
        if self.token.is_some() && self.oauth.is_some() {
            let problem = "a server has either a `token` or `oauth`";
            return Err(ConfigError::new(&["token"], problem, "remove one of them").under(table));
        }
        let at = [table, &["url"]].concat();
        let url = outbound::url(&secrets.setting(self.url, &at)?, self.allow_http, &at)?;
        let headers = outbound::headers_with_token(self.headers, self.token, table, secrets)?;
        let credentials = self.oauth.as_ref().map(|oauth| oauth.resolve(table, secrets));
        Ok(Endpoint { url, headers, tokens: credentials.transpose()?.map(TokenSource::new) })
    }
}

/// Resolves `expose`, `read_only` and `hide`.
pub fn exposure(
    expose: bool,
    [read_only, hide]: [&Vec<String>; 2],
    table: &[&str],
) -> Result<Option<Exposure>, ConfigError> {
    match [("read_only", read_only), ("hide", hide)].iter().find(|(_, names)| !names.is_empty()) {
        Some((key, _)) if !expose => Err(needs_expose(key).under(table)),
        _ => Ok(expose.then(|| Exposure { read_only: read_only.clone(), hide: hide.clone() })),
    }
}

pub fn needs_expose(key: &str) -> ConfigError {
    let problem = format!("`{key}` applies only to a server that is exposed");
    ConfigError::new(&[key], problem, "add `expose = true`, or remove it")
}

/// Declares each of a table's `tools`.
pub fn declare_all<Table, Tool>(
    tools: &BTreeMap<String, Table>,
    table: &[&str],
    declare: impl Fn(&Table) -> Result<Tool, Mistake>,
) -> Result<BTreeMap<String, Arc<Tool>>, ConfigError> {
    let declare_one = |(name, tool): (&String, &Table)| {
        let here = [table, &["tools", name]].concat();
        check_name(name, "a tool's name").map_err(|error| error.under(&here))?;
        let declared = declare(tool).map_err(|mistake| ConfigError::from(mistake).under(&here))?;
        Ok((name.clone(), Arc::new(declared)))
    };
    tools.iter().map(declare_one).collect()
}
