//! A backend's tools, for checking a skill against them when the config is loaded.

use countersign_backend::{ChangingTools, ReadTool, Tool};

use crate::model::{ConfigError, suggest};

pub(crate) struct Catalog<'a> {
    /// What messages call the backend, such as "MCP server".
    pub(super) noun: &'static str,
    tools: &'a [Tool],
    /// The tools with which the deploy skills on this backend make their changes.
    deploying: ChangingTools,
    /// Those, and every tool that a skill on this backend offers without `read_only`.
    gated: ChangingTools,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        noun: &'static str,
        tools: &'a [Tool],
        deploying: &[&str],
        offered_as_changes: &[&str],
    ) -> Self {
        Self {
            noun,
            tools,
            deploying: ChangingTools::new(deploying.iter().copied()),
            gated: ChangingTools::new(deploying.iter().chain(offered_as_changes).copied()),
        }
    }

    /// `path` is the config key to blame if there is no such tool.
    pub(super) fn find(&self, name: &str, path: &[&str]) -> Result<&'a Tool, ConfigError> {
        self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let advice = suggest(name, self.tools.iter().map(|tool| &tool.name));
            ConfigError::new(path, format!("the {} has no tool {name:?}", self.noun), advice)
        })
    }

    /// A tool that the operator names for a fact or for `reconcile`.
    pub(super) fn operators_read(
        &self,
        name: &str,
        path: &[&str],
    ) -> Result<ReadTool, ConfigError> {
        self.gated.check_read(name).ok_or_else(|| not_a_read(path))
    }

    /// A tool that a platform's own code reads with. That is known to change nothing, so it is a read
    /// even if the operator also offers it as a skill that needs approval.
    pub(super) fn platforms_read(&self, name: &str) -> Result<ReadTool, ConfigError> {
        self.deploying.check_read(name).ok_or_else(|| not_a_read(&["platform"]))
    }
}

fn not_a_read(path: &[&str]) -> ConfigError {
    let problem = "this would call a gated tool with no approval";
    ConfigError::new(path, problem, "name a tool that only reads")
}
