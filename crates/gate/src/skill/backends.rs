//! The gate's backends. This is the one place in the gate that knows which kinds there are.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::http::Api;
use countersign_backend::mcp::Mcp;
use countersign_backend::program::Programs;
use countersign_backend::{Freshness, Info, ToolList};
use countersign_engine::gate_api::store::Store;
use futures_util::future::join_all;
use tokio::sync::OnceCell;

use crate::action::{AnyBackend, deploy};
use crate::model::{ConfigError, suggest};
use crate::records::tool_list;
use crate::redact::Secrets;
use crate::settings::{BackendSettings, Exposure, SkillSettings};

/// By name.
pub(crate) struct Backends(BTreeMap<String, Configured>);

pub(crate) struct Configured {
    pub backend: Arc<AnyBackend>,
    /// The same backend, if it is an MCP server. Only that kind has more than tools.
    pub mcp: Option<Arc<Mcp>>,
    pub is_exposed: bool,
    tools: OnceCell<Arc<ToolList>>,
}

impl Backends {
    pub fn new(
        backends: BTreeMap<String, BackendSettings>,
        exposed: &BTreeMap<String, Exposure>,
        skills: &BTreeMap<String, SkillSettings>,
        secrets: &Secrets,
    ) -> Self {
        let configure = |(name, settings): (String, _)| {
            let on_it = || skills.values().filter(|skill| skill.backend() == name);
            let has_secrets = on_it().any(SkillSettings::has_secrets);
            let (own_name, redactor) = (name.clone(), Arc::new(secrets.clone()));
            let (backend, mcp): (Arc<AnyBackend>, _) = match settings {
                BackendSettings::Mcp(server) => {
                    let mcp = Arc::new(Mcp::new(own_name, server, has_secrets, redactor));
                    (mcp.clone(), Some(mcp))
                }
                BackendSettings::Programs(mut programs) => {
                    let platforms: HashSet<_> =
                        on_it().filter_map(|skill| skill.platform).collect();
                    for (tool, brought) in platforms.into_iter().flat_map(deploy::program_tools) {
                        programs.tools.insert(tool.into(), brought.into());
                    }
                    (Arc::new(Programs::new(own_name, programs, has_secrets, redactor)), None)
                }
                BackendSettings::Http(api) => {
                    (Arc::new(Api::new(own_name, *api, has_secrets, redactor)), None)
                }
            };
            let is_exposed = exposed.contains_key(&name);
            (name, Configured { backend, mcp, is_exposed, tools: OnceCell::new() })
        };
        Self(backends.into_iter().map(configure).collect())
    }

    pub fn get(&self, name: &str) -> Result<&Configured, ConfigError> {
        self.0.get(name).ok_or_else(|| {
            let problem = format!("there is no [mcp.{name}], [programs.{name}] or [http.{name}]");
            ConfigError::new(&[], problem, suggest(name, self.0.keys()))
        })
    }

    /// The backend that a skill names. An error's path is relative to the skill's table.
    pub fn of(&self, skill: &SkillSettings) -> Result<&Configured, ConfigError> {
        match (&skill.backend, &skill.mcp) {
            (Some(name), None) => self.get(name).map_err(|error| error.under(&["backend"])),
            (None, Some(name)) => self.get(name).map_err(|error| error.under(&["mcp"])),
            (Some(_), Some(_)) => {
                let problem = "`mcp` and `backend` say the same thing";
                Err(ConfigError::new(&["mcp"], problem, "remove one of them"))
            }
            (None, None) => {
                let advice = "add `backend`, with the name of an [mcp], [programs] or [http] table";
                Err(ConfigError::new(&[], "the skill names no backend", advice))
            }
        }
    }

    /// The longest that any of them lets a call take, unless its skill says otherwise.
    pub fn longest_timeout(&self) -> Duration {
        let timeouts = self.0.values().map(|configured| configured.backend.info().timeout);
        timeouts.max().unwrap_or_default()
    }

    pub async fn close(&self) {
        join_all(self.0.values().map(|configured| configured.backend.close())).await;
    }
}

impl Configured {
    /// The backend's tools, listed once.
    ///
    /// If it is down, they are those of the last start. Otherwise one broken backend would keep the
    /// gate, and every waiting task, from coming back.
    pub async fn tools_at_start(&self, store: &dyn Store) -> Result<&Arc<ToolList>, ConfigError> {
        self.tools.get_or_try_init(|| self.list_or_recall(store)).await
    }

    /// An error about this backend's table.
    pub fn error(&self, problem: String) -> ConfigError {
        let Info { table, name, .. } = self.backend.info();
        ConfigError::new(&[table, name], problem, "check its command or URL, and its credential")
    }

    async fn list_or_recall(&self, store: &dyn Store) -> Result<Arc<ToolList>, ConfigError> {
        let Info { name, noun, fingerprint, .. } = self.backend.info();
        match self.backend.list(Freshness::Current).await {
            Ok(tools) => {
                let saved = tool_list::save(store, fingerprint, &tools).await;
                saved.map_err(|cause| self.error(cause.to_string()))?;
                Ok(tools)
            }
            Err(cause) => {
                let Some(tools) = tool_list::load(store, fingerprint).await else {
                    return Err(self.error(format!("the {noun} is not available: {cause}")));
                };
                tracing::warn!(
                    server = name,
                    ?cause,
                    "the {noun} is down; offering the tools that it last had"
                );
                Ok(tools.into())
            }
        }
    }
}
