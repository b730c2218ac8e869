//! How a request becomes a plan, and when its call counts as done.
//!
//! There are two kinds of [`Action`]: `tool` offers any of a backend's tools as it is, and `deploy`
//! has the deploy skills on a known platform.

mod catalog;
pub(crate) mod deploy;
mod interface;
pub(crate) mod schema;
pub(crate) mod tool;

use countersign_backend::Tool;

use self::catalog::Catalog;
pub(crate) use self::interface::{Action, Answered, AnyBackend, Offer, Reporter, tool_error};
use crate::model::ConfigError;
use crate::settings::{Platform, SkillSettings};

/// The kind of action that a skill's settings ask for.
pub(crate) enum Kind<'a> {
    Tool(&'a str),
    Deploy(Platform),
}

/// Refuses settings that name neither kind, or that mix the keys of both.
pub(crate) fn kind_of(skill: &SkillSettings) -> Result<Kind<'_>, ConfigError> {
    let for_tools = [
        ("tool", skill.tool.is_some()),
        ("fixed", !skill.fixed.is_empty()),
        ("describe", !skill.describe.is_empty()),
        ("target", skill.target.is_some()),
        ("facts", !skill.facts.is_empty()),
        ("reconcile", skill.reconcile.is_some()),
        ("secret_arguments", !skill.secret_arguments.is_empty()),
        ("secret_results", !skill.secret_results.is_empty()),
        ("idempotent", skill.idempotent),
    ];
    let for_platforms = [
        ("action", skill.action.is_some()),
        ("namespace", skill.namespace.is_some()),
        ("ready_timeout", skill.ready_timeout.is_some()),
    ];
    let (foreign, named) = match skill.platform {
        Some(_) => (&for_tools[..], "platform"),
        None => (&for_platforms[..], "tool"),
    };
    if let Some((key, _)) = foreign.iter().find(|(_, is_set)| *is_set) {
        let problem = format!("`{key}` does not apply to a skill that names a {named}");
        return Err(ConfigError::new(&[key], problem, "remove it"));
    }
    skill.platform.map(Kind::Deploy).or(skill.tool.as_deref().map(Kind::Tool)).ok_or_else(|| {
        let advice = "set `tool`, or `platform` for a deploy skill";
        ConfigError::new(&[], "the skill names no tool", advice)
    })
}

/// A backend's tools. `skills` are all those on that backend, and tell which tools change things.
pub(crate) fn catalog<'a>(
    noun: &'static str,
    tools: &'a [Tool],
    skills: impl Iterator<Item = &'a SkillSettings>,
) -> Catalog<'a> {
    let (mut deploying, mut offered_as_changes) = (Vec::new(), Vec::new());
    for skill in skills {
        deploying.extend(skill.platform.into_iter().flat_map(deploy::changing_tools));
        offered_as_changes.extend(skill.tool.as_deref().filter(|_| !skill.read_only));
    }
    Catalog::new(noun, tools, &deploying, &offered_as_changes)
}

impl Kind<'_> {
    /// The path of an error is within the skill's table.
    pub fn prepare(
        self,
        id: &str,
        skill: &SkillSettings,
        catalog: &Catalog,
    ) -> Result<Box<dyn Action>, ConfigError> {
        match self {
            Self::Tool(name) => tool::prepare(name, skill, catalog),
            Self::Deploy(platform) => deploy::prepare(id, skill, platform, catalog),
        }
    }
}
