//! A backend's tools, for checking a skill against them when the config is loaded.

use countersign_backend::{ChangingTools, ReadTool, Tool};

use crate::model::{ConfigError, suggest};

pub(crate) struct Catalog<'a> {
    /// What messages call the backend, such as "MCP server".
    pub(super) noun: &'static str,
    tools: &'a [Tool],
    /// The tools with which the deploy skills on this backend make their changes.
    deploy_tools: ChangingTools,
    /// The deploy tools, and every tool that a skill on this backend offers without `read_only`.
    gated_tools: ChangingTools,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        noun: &'static str,
        tools: &'a [Tool],
        deploy_tools: &[&str],
        offered_as_changes: &[&str],
    ) -> Self {
        Self {
            noun,
            tools,
            deploy_tools: ChangingTools::new(deploy_tools.iter().copied()),
            gated_tools: ChangingTools::new(deploy_tools.iter().chain(offered_as_changes).copied()),
        }
    }

    /// The tool with this name. If there is none, the error points at the config key `path`.
    pub(super) fn find(&self, name: &str, path: &[&str]) -> Result<&'a Tool, ConfigError> {
        self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let advice = suggest(name, self.tools.iter().map(|tool| &tool.name));
            ConfigError::new(path, format!("the {} has no tool {name:?}", self.noun), advice)
        })
    }

    /// Allows a tool that the operator names for a fact or for `reconcile` to be called with no
    /// approval, unless any skill on this backend changes things with it.
    pub(crate) fn configured_read(
        &self,
        name: &str,
        path: &[&str],
    ) -> Result<ReadTool, ConfigError> {
        self.gated_tools.check_read(name).ok_or_else(|| not_a_read(path))
    }

    /// Allows a tool that a platform's code reads with to be called with no approval. Such a tool
    /// is known to change nothing, so it is allowed even if the operator also offers it as a skill
    /// that needs approval.
    pub(super) fn platform_read(&self, name: &str) -> Result<ReadTool, ConfigError> {
        self.deploy_tools.check_read(name).ok_or_else(|| not_a_read(&["platform"]))
    }
}

fn not_a_read(path: &[&str]) -> ConfigError {
    let problem = "this would call a gated tool with no approval";
    ConfigError::new(path, problem, "name a tool that only reads")
}
