//! The gate's backends. This is the one place in the gate that knows which kinds there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_backend::mcp::{Mcp, Server};
use countersign_backend::{Freshness, Info, ToolList};
use countersign_engine::gate_api::store::Store;
use futures_util::future::join_all;
use tokio::sync::OnceCell;

use crate::action::AnyBackend;
use crate::model::{ConfigError, suggest};
use crate::records::tool_list;
use crate::redact::Secrets;
use crate::settings::SkillSettings;

/// By name.
pub(crate) struct Backends(BTreeMap<String, Configured>);

pub(crate) struct Configured {
    pub backend: Arc<AnyBackend>,
    /// The same backend, if it is an MCP server that is exposed.
    pub exposed: Option<Arc<Mcp>>,
    tools: OnceCell<Arc<ToolList>>,
}

impl Backends {
    pub fn new(
        servers: BTreeMap<String, Server>,
        skills: &BTreeMap<String, SkillSettings>,
        secrets: &Secrets,
    ) -> Self {
        let backends = servers.into_iter().map(|(name, server)| {
            let handles_secrets =
                skills.values().any(|skill| skill.backend() == name && skill.has_secrets());
            let (is_exposed, redactor) = (server.relay.is_some(), Arc::new(secrets.clone()));
            let mcp = Arc::new(Mcp::new(name.clone(), server, handles_secrets, redactor));
            let exposed = is_exposed.then(|| mcp.clone());
            (name, Configured { backend: mcp, exposed, tools: OnceCell::new() })
        });
        Self(backends.collect())
    }

    /// The error is about the `mcp` key of whichever skill names the backend.
    pub fn get(&self, name: &str) -> Result<&Configured, ConfigError> {
        self.0.get(name).ok_or_else(|| {
            let problem = format!("there is no [mcp.{name}]");
            ConfigError::new(&["mcp"], problem, suggest(name, self.0.keys()))
        })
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

    async fn list_or_recall(&self, store: &dyn Store) -> Result<Arc<ToolList>, ConfigError> {
        let Info { table, name, noun, fingerprint, .. } = self.backend.info();
        let error = |problem: String| {
            let advice = "check the server's command or URL, and its credential";
            ConfigError::new(&[table, name], problem, advice)
        };
        match self.backend.list(Freshness::Current).await {
            Ok(tools) => {
                let saved = tool_list::save(store, fingerprint, &tools).await;
                saved.map_err(|cause| error(cause.to_string()))?;
                Ok(tools)
            }
            Err(cause) => {
                let Some(tools) = tool_list::load(store, fingerprint).await else {
                    return Err(error(format!("the {noun} is not available: {cause}")));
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
