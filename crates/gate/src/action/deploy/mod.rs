//! The deploy skills: services, status, logs, release, rollback, restart and scale.
//!
//! The skills are written once, against the [`Platform`] trait. `kubernetes` and `bex` implement
//! it.
//!
//! | Files | What they have |
//! |---|---|
//! | `services`, `status`, `logs` | An [`Action`] for each skill that only reads |
//! | `change` | The one [`Action`] for all four changes, from plan to live release |
//! | `release`, `rollback`, `restart`, `scale` | Each change's schemas and its `draft` plan |
//! | `choice` | Which release a rollback returns to |
//! | `planned` | The facts that a change's plan stores |
//! | `input`, `facts` | The schemas that the skills share |
//! | `platform`, `listings` | The trait, and the values that cross it |
//! | `json` | Lenient reading of a platform's JSON |
//!
//! To add a platform:
//!
//! 1. Add a variant to [`settings::Platform`].
//! 2. Implement [`Platform`] in a new folder. Get each tool that it reads with from
//!    [`Catalog::platform_read`].
//! 3. Construct it in [`new_platform`], and list the tools that change things in
//!    [`changing_tools`].

mod bex;
mod change;
mod choice;
mod draft;
mod facts;
mod input;
mod json;
pub(crate) mod kubernetes;
mod listings;
mod logs;
mod planned;
mod platform;
mod release;
mod restart;
mod rollback;
mod scale;
mod services;
mod status;

use self::change::DeployChange;
use self::platform::Platform;
use super::catalog::Catalog;
use super::{Action, Offer};
use crate::model::ConfigError;
use crate::settings::{self, PlatformAction, SkillSettings};

/// The tools with which a platform's skills change things. No read may name one of them.
pub(super) fn changing_tools(platform: settings::Platform) -> &'static [&'static str] {
    match platform {
        settings::Platform::Kubernetes => &kubernetes::CHANGING_TOOLS,
        settings::Platform::Bex => &bex::CHANGING_TOOLS,
    }
}

fn new_platform(
    platform: settings::Platform,
    skill: &SkillSettings,
    catalog: &Catalog,
) -> Result<Box<dyn Platform>, ConfigError> {
    match (platform, skill.namespace.as_deref()) {
        (settings::Platform::Kubernetes, namespace) => {
            Ok(Box::new(kubernetes::Kubernetes::new(namespace.unwrap_or("default"), catalog)?))
        }
        (settings::Platform::Bex, None) => Ok(Box::new(bex::Bex::new(catalog)?)),
        (settings::Platform::Bex, Some(_)) => {
            Err(ConfigError::new(&["namespace"], "bex has no namespaces", "remove it"))
        }
    }
}

/// Builds a deploy skill's action. With no `action` setting, an id such as `deploy.logs` names it.
pub(super) fn prepare(
    id: &str,
    skill: &SkillSettings,
    platform: settings::Platform,
    catalog: &Catalog,
) -> Result<Box<dyn Action>, ConfigError> {
    use PlatformAction::*;
    let from_id = || serde_json::from_value(id.strip_prefix("deploy.")?.into()).ok();
    let action = skill.action.or_else(from_id).ok_or_else(|| {
        ConfigError::new(
            &[],
            "the skill does not say what it does on the platform",
            "set `action` to \"services\", \"status\", \"logs\", \"release\", \"rollback\", \
             \"restart\" or \"scale\"",
        )
    })?;
    let platform = new_platform(platform, skill, catalog)?;
    for tool in platform.tools(action) {
        catalog.find(tool, &["platform"]).map_err(|error| ConfigError {
            advice: "check that `mcp` names this platform's MCP server".into(),
            ..error
        })?;
    }
    let offer = match action {
        Services => services::offer(&*platform),
        Status => status::offer(&*platform),
        Logs => logs::offer(&*platform),
        Release => release::offer(&*platform),
        Rollback => rollback::offer(&*platform),
        Restart => restart::offer(&*platform),
        Scale => scale::offer(&*platform),
    };
    let within = skill
        .namespace
        .as_ref()
        .map(|name| format!(", in the namespace {name}"))
        .unwrap_or_default();
    let description = skill.description.clone().unwrap_or(offer.description + &within);
    let offer = Offer { description, ..offer };
    Ok(match action {
        Services | Status | Logs if skill.ready_timeout.is_some() => {
            return Err(ConfigError::new(
                &["ready_timeout"],
                "this skill waits for no release",
                "remove it",
            ));
        }
        Services => {
            let list = catalog.platform_read(platform.tools(Services)[0])?;
            Box::new(services::Services { offer, platform, list })
        }
        Status => Box::new(status::Status { offer, platform }),
        Logs => Box::new(logs::ReadLogs { offer, platform }),
        Release | Rollback | Restart | Scale if skill.read_only => {
            return Err(ConfigError::new(
                &["read_only"],
                "this skill changes a service",
                "remove `read_only`; a policy can let it run with no approval",
            ));
        }
        Release | Rollback | Restart | Scale => {
            let ready_timeout = skill.ready_timeout.map_or(platform.ready_timeout(), |span| span.0);
            Box::new(DeployChange { offer, action, platform, ready_timeout })
        }
    })
}
