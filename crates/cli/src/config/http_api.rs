//! The `[http.NAME]` tables.

use std::collections::BTreeMap;

use countersign_gate::admin::rehearsal::DeclaredInputs;
use countersign_gate::settings::http::{self, Base, IDEMPOTENCY_KEY, RequestLine};
use countersign_gate::settings::{BackendSettings, ConfigError, Exposure, Span};
use countersign_trust::digest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::backend_keys::{self, DEFAULT_TIMEOUT, EndpointKeys, Resolved};
use super::outbound::OAuthTable;
use super::secret::{Secret, SecretReader, Setting};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpTable {
    /// Each tool's path is added to it. Plans show it, unless it is a secret.
    url: Setting,
    token: Option<Secret>,
    oauth: Option<OAuthTable>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    allow_http: bool,
    #[serde(default)]
    tools: BTreeMap<String, HttpToolTable>,
    /// How long one call may take.
    timeout: Option<Span>,
    /// Whether all its tools are served at `/mcp/NAME`.
    #[serde(default)]
    expose: bool,
    /// The tools that change nothing. `*` stands for any text.
    #[serde(default)]
    read_only: Vec<String>,
    /// The tools that no caller gets.
    #[serde(default)]
    hide: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HttpToolTable {
    description: Option<String>,
    /// A method and a path, such as `POST /orders/{order}/refunds`.
    request: String,
    /// Each argument's JSON Schema. Those that the request does not name go in a JSON body, or for
    /// GET and DELETE in the query.
    #[serde(default)]
    input: Map<String, Value>,
}

fn may_hold_credential(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some() || url.query().is_some()
}

impl HttpTable {
    pub fn exposure(&self, name: &str) -> Result<Option<Exposure>, ConfigError> {
        backend_keys::exposure(self.expose, [&self.read_only, &self.hide], &["http", name])
    }

    pub fn inputs(&self) -> DeclaredInputs {
        self.tools.iter().map(|(name, tool)| (name.clone(), tool.input.clone())).collect()
    }

    pub fn resolve(&self, name: &str, secrets: &mut SecretReader) -> Result<Resolved, ConfigError> {
        let (table, Self { url, token, oauth, headers, .. }) = (["http", name], self);
        let invalid = |key: &[&str], problem, advice| {
            Err(ConfigError::new(key, problem, advice).under(&table))
        };
        if let Some(own) = headers.keys().find(|name| name.eq_ignore_ascii_case(IDEMPOTENCY_KEY)) {
            return invalid(&["headers", own], "the gate gives each call its own key", "remove it");
        }
        let keys = EndpointKeys { url, token, oauth, headers, allow_http: self.allow_http };
        let mut endpoint = keys.resolve(&table, secrets)?;
        endpoint.url.set_fragment(None);
        let base = Base { url: endpoint.url.clone(), is_secret: matches!(url, Setting::Secret(_)) };
        if !base.is_secret && may_hold_credential(&base.url) {
            return invalid(
                &["url"],
                "plans show this URL, and a user, a password or a query may be a credential",
                "give it as { env = \"NAME\" } or { file = \"PATH\" }, or move the query to each \
                 tool's `request`",
            );
        }
        if base.is_secret {
            secrets.remember_parts(&base.url);
        }
        let tools = backend_keys::declare_all(&self.tools, &table, |tool| {
            RequestLine::declare(tool.description.clone(), base.clone(), &tool.request, &tool.input)
        })?;
        let settings = http::Settings {
            endpoint,
            tools,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0),
            fingerprint: digest::of(&(table, url, headers, token, oauth)),
        };
        let exposure = self.exposure(name)?;
        Ok((BackendSettings::Http(settings.into()), exposure))
    }
}
