//! The digest that makes a waiting plan stale when the settings behind it change.

use countersign_backend::{Info, ToolList};
use countersign_trust::{MasterKey, keyed_digest};

use crate::action::deploy;
use crate::settings::SkillSettings;

/// A digest of every setting that decides what a plan means. See [`Plan::setup`].
///
/// Stored plans hold it, so adding a member, or changing their order, makes waiting plans stale.
///
/// [`Plan::setup`]: crate::model::Plan::setup
pub(super) fn setup_digest(
    key: &MasterKey,
    backend: &Info,
    tools: &ToolList,
    skill: &SkillSettings,
) -> String {
    let settings = (
        &backend.fingerprint,
        &skill.tool,
        &skill.fixed,
        &skill.target,
        &skill.facts,
        skill.platform,
        skill.action,
        &skill.namespace,
        &skill.secret_arguments,
        &skill.secret_results,
    );
    let of_facts = skill.facts.values().map(|fact| fact.tool.as_str());
    let of_reads = of_facts.chain(skill.reconcile.iter().map(|read| read.tool.as_str()));
    let of_platform: &[&str] = skill.platform.map(deploy::changing_tools).unwrap_or_default();
    let used = skill.tool.as_deref().into_iter().chain(of_reads).chain(of_platform.iter().copied());
    let declared: Vec<_> =
        used.filter_map(|name| Some(tools.named(name)?.declaration.as_ref()?.digest())).collect();
    match declared.is_empty() {
        true => keyed_digest(key, "setup", &settings),
        false => keyed_digest(key, "setup", &(settings, declared)),
    }
}
