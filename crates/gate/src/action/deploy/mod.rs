//! The deploy skills, apart from any platform.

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

use crate::settings::{self, ConfigError, PlatformAction, SkillSettings};

/// The tools with which a platform's skills change things. No read may name one of them.
pub(super) fn changing_tools(platform: settings::Platform) -> &'static [&'static str] {
    match platform {
        settings::Platform::Kubernetes => &kubernetes::CHANGING_TOOLS,
        settings::Platform::Bex => &bex::CHANGING_TOOLS,
    }
}

pub(super) fn prepare(
    id: &str,
    skill: &SkillSettings,
    platform: settings::Platform,
    catalog: &Catalog,
) -> Result<Box<dyn Action>, ConfigError> {
    use PlatformAction::*;
    let named = || serde_json::from_value(id.strip_prefix("deploy.")?.into()).ok();
    let action = skill.action.or_else(named).ok_or_else(|| {
        ConfigError::new(
            &[],
            "the skill does not say what it does on the platform",
            "set `action` to \"services\", \"status\", \"logs\", \"release\", \"rollback\", \"restart\" or \"scale\"",
        )
    })?;
    let platform: Box<dyn Platform> = match (platform, &skill.namespace) {
        (settings::Platform::Kubernetes, namespace) => Box::new(kubernetes::Kubernetes::new(
            namespace.as_deref().unwrap_or("default"),
            catalog,
        )?),
        (settings::Platform::Bex, None) => Box::new(bex::Bex::new(catalog)?),
        (settings::Platform::Bex, Some(_)) => {
            return Err(ConfigError::new(&["namespace"], "bex has no namespaces", "remove it"));
        }
    };
    for tool in platform.tools(action) {
        catalog.find(tool, &["platform"]).map_err(|mistake| ConfigError {
            advice: "check that `mcp` names this platform's MCP server".into(),
            ..mistake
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
    let within =
        skill.namespace.as_ref().map(|it| format!(", in the namespace {it}")).unwrap_or_default();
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
            let list = catalog.platforms_read(platform.tools(Services)[0])?;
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
            let ready_timeout = skill.ready_timeout.map_or(platform.ready_timeout(), |it| it.0);
            Box::new(DeployChange { offer, action, platform, ready_timeout })
        }
    })
}
