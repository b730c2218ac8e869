//! `monitor.toml`, the monitor's config.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use countersign_gate::settings::{ConfigError, Span};
use countersign_monitor::settings::{Gate, ServiceSettings, Settings};
use countersign_monitor::{ALERTS_SCOPE, HEALTH_SCOPE, Probe, ROLLBACK};
use countersign_trust::http::{builder, describe};
use countersign_trust::{Credential, Identity, random_token};
use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::agent::{AgentTable, TlsTable};
use super::identities::{self, Available, IdentityTable};
use super::limits::LimitsTable;
use super::listener::Listener;
use super::outbound::{self, OAuthTable};
use super::peer::Peer;
use super::secret::{Secret, SecretReader, Setting};
use super::source::read;
use super::store::StoreSettings;
use crate::failure::Result;

const FOLDER: &str = "countersign-monitor-state";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_FOR: Duration = Duration::from_secs(60);
const DEFAULT_RECOVERY: Duration = Duration::from_secs(600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "monitor.toml")]
pub(super) struct File {
    agent: AgentTable,
    gate: GateTable,
    prometheus: Option<PrometheusTable>,
    services: BTreeMap<String, ServiceTable>,
    #[serde(default)]
    identities: BTreeMap<String, IdentityTable>,
    tls: Option<TlsTable>,
    #[serde(default)]
    limits: LimitsTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GateTable {
    url: String,
    jwks: Option<String>,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    allow_http: bool,
    #[serde(default)]
    push: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PrometheusTable {
    url: String,
    token: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    allow_http: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ServiceTable {
    health: Option<Setting>,
    query: Option<String>,
    above: Option<f64>,
    below: Option<f64>,
    interval: Option<Span>,
    #[serde(rename = "for")]
    lasting: Option<Span>,
    alert: Option<BTreeMap<String, String>>,
    skill: Option<String>,
    input: Option<Map<String, Value>>,
    recover_within: Option<Span>,
}

pub struct Config {
    pub monitor: Settings,
    pub listener: Listener,
    pub store: StoreSettings,
}

/// Whether the file has a monitor's tables and none of a gate's, whatever else is wrong with it.
pub fn is_monitor_config(path: &Path) -> bool {
    read::<toml::Table>(path).is_ok_and(|(tables, ..)| {
        let has_any = |names: [&str; 2]| names.iter().any(|name| tables.contains_key(*name));
        has_any(["gate", "services"]) && !has_any(["mcp", "skills"])
    })
}

pub fn load(path: &Path) -> Result<Config> {
    let (file, source, folder) = read::<File>(path)?;
    file.resolve(&folder).map_err(|error| source.locate(&error))
}

fn client(headers: HeaderMap) -> Result<reqwest::Client, ConfigError> {
    builder().default_headers(headers).build().map_err(|error| {
        ConfigError::new(&[], describe(error), "install the system's certificates")
    })
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(File)
}

impl File {
    fn resolve(self, folder: &Path) -> Result<Config, ConfigError> {
        let mut secrets = SecretReader::new(folder);
        let GateTable { url, jwks, token, oauth, allow_http, push } = &self.gate;
        if token.is_none() && oauth.is_none() {
            return Err(ConfigError::new(
                &["gate"],
                "the monitor has no credential for the gate",
                "add a `token`, or `oauth`",
            ));
        }
        let gate = Gate {
            client: Peer { url, jwks, token, oauth, allow_http: *allow_http }
                .client(&["gate"], &mut secrets)?,
            push: *push,
        };
        let available = Available {
            persons: Vec::new(),
            scopes: [HEALTH_SCOPE, "skill:*", ALERTS_SCOPE].map(Into::into).into(),
            has_client_ca: self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
            has_providers: false,
        };
        for (name, table) in &self.identities {
            if let Some(key) = table.gate_only_key() {
                return Err(ConfigError::new(
                    &["identities", name, key],
                    format!("`{key}` applies only at a gate"),
                    "remove it",
                ));
            }
        }
        let mut credentials =
            identities::resolve(&self.identities, &available, &mut secrets)?.credentials;
        let takes_alerts = credentials.iter().any(|(_, identity)| identity.has_scope(ALERTS_SCOPE));
        // A server with no credentials lets anyone in, so give it one that nobody has.
        if credentials.is_empty() {
            credentials.push((Credential::Token(random_token()), Identity::new("nobody")));
        }
        if self.services.is_empty() {
            return Err(ConfigError::new(
                &["services"],
                "there is nothing to watch",
                "add a table [services.NAME]",
            ));
        }
        let services = self.services.iter().map(|(name, table)| {
            table.check(name, takes_alerts)?;
            Ok((name.clone(), table.resolve(name, self.prometheus.as_ref(), &mut secrets)?))
        });
        let services = services.collect::<Result<_, ConfigError>>()?;
        let listener = Listener {
            listen: self.agent.address(self.tls.is_some())?,
            bindings: self.agent.bindings()?,
            public_url: self.agent.public_url,
            tls: self.tls.map(|tls| tls.resolve(folder)).transpose()?,
            credentials,
            providers: Vec::new(),
            limits: self.limits.into(),
        };
        let monitor =
            Settings { name: self.agent.name, description: self.agent.description, gate, services };
        Ok(Config { monitor, listener, store: StoreSettings::in_folder(folder.join(FOLDER)) })
    }
}

impl ServiceTable {
    fn check(&self, name: &str, takes_alerts: bool) -> Result<(), ConfigError> {
        let thresholds = || self.above.iter().chain(&self.below);
        let has_probe = self.health.is_some() || self.query.is_some();
        let (key, problem, advice) = match &self.alert {
            // A service's name becomes part of a URL.
            _ if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) =>
            {
                (
                    "",
                    "this cannot be a service's name",
                    "use letters, digits, `.`, `_` and `-`; `input` can give the gate another name",
                )
            }
            None if !has_probe => (
                "",
                "nothing says when this service is failing",
                "add `health`, `query` or `alert`",
            ),
            _ if self.health.is_some() && self.query.is_some() => {
                ("query", "a service has either `health` or a `query`", "remove one of them")
            }
            _ if self.query.is_some() != (thresholds().count() > 0) => (
                "query",
                "a `query` and a threshold go together",
                "set `query`, and `above` or `below`",
            ),
            _ if thresholds().any(|threshold| !threshold.is_finite())
                || self.above.zip(self.below).is_some_and(|(above, below)| above < below) =>
            {
                (
                    "above",
                    "no value could be healthy, or none could fail",
                    "give finite numbers, with `below` under `above`",
                )
            }
            _ if !has_probe && (self.lasting.is_some() || self.interval.is_some()) => (
                "for",
                "`for` and `interval` apply to `health` or a `query`",
                "an alert's duration belongs in its Prometheus rule",
            ),
            Some(labels) if labels.is_empty() => (
                "alert",
                "this would match every alert",
                "name a label, as in { service = \"app-x\" }",
            ),
            Some(_) if !takes_alerts => (
                "alert",
                "no identity may send alerts",
                "add a table [identities.alertmanager] with a `token` and scopes = [\"alerts\"]",
            ),
            _ => return Ok(()),
        };
        Err(ConfigError::new(&["services", name, key], problem, advice))
    }

    fn resolve(
        &self,
        name: &str,
        prometheus: Option<&PrometheusTable>,
        secrets: &mut SecretReader,
    ) -> Result<ServiceSettings, ConfigError> {
        let at = |key| ["services", name, key];
        let probe = match (&self.health, &self.query, prometheus) {
            // A health check carries no credential of ours, so it may be plain HTTP.
            (Some(url), ..) => Some(Probe::health(
                client(HeaderMap::new())?,
                outbound::url(&secrets.setting(url, &at("health"))?, true, &at("health"))?,
            )),
            (_, Some(query), Some(table)) => {
                let url = outbound::url(&table.url, table.allow_http, &["prometheus", "url"])?;
                let headers = outbound::headers_with_token(
                    &table.headers,
                    &table.token,
                    &["prometheus"],
                    secrets,
                )?;
                Some(Probe::promql(client(headers)?, url, query.clone(), self.above, self.below))
            }
            (_, Some(_), None) => {
                return Err(ConfigError::new(
                    &at("query"),
                    "there is no Prometheus to ask",
                    "add a table [prometheus] with its `url`",
                ));
            }
            _ => None,
        };
        let span = |given: Option<Span>, default| given.map_or(default, |span| span.0);
        Ok(ServiceSettings {
            probe,
            interval: span(self.interval, DEFAULT_INTERVAL),
            lasting: span(self.lasting, DEFAULT_FOR),
            alert: self.alert.clone(),
            skill: self.skill.clone().unwrap_or(ROLLBACK.into()),
            input: self.input.clone().map_or(json!({ "service": name }), Value::Object),
            recover_within: span(self.recover_within, DEFAULT_RECOVERY),
        })
    }
}
