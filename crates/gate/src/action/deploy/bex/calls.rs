//! The calls that change a service, and what approvers should know of each. No I/O.
//!
//! Every call names the service by its id, even if the request gave its name.

use serde_json::{Map, Value, json};

use super::history::{self, Deploy, history};
use crate::action::deploy::choice::Release;
use crate::action::deploy::json::object;
use crate::action::deploy::platform::{PlatformCall, ServiceState};

pub(super) const TRIGGER: &str = "trigger_deploy";
pub(super) const ROLL_BACK: &str = "rollback_deploy";
pub(super) const CANCEL: &str = "cancel_deploy";
pub(super) const RESTART: &str = "restart_service";
pub(super) const SCALE: &str = "scale_service";

const AUTO_DEPLOY: &str = "If auto-deploy is on, the next push deploys over this.";

/// The service's deploys. Parsing cannot fail here, since it succeeded when the state was read.
fn deploys(state: &ServiceState) -> Vec<Deploy> {
    history(&state.raw_releases).unwrap_or_default()
}

fn call(
    state: &ServiceState,
    tool: &'static str,
    arguments: Value,
    snapshot: Value,
    warnings: Vec<String>,
) -> PlatformCall {
    let mut arguments = object(arguments);
    arguments.insert("serviceId".into(), state.raw_service["id"].clone());
    PlatformCall { tool, arguments: arguments.into(), snapshot, warnings, facts: Map::new() }
}

/// A call that starts a deploy.
pub(super) fn deploy(
    state: &ServiceState,
    tool: &'static str,
    arguments: Value,
    mut warnings: Vec<String>,
) -> PlatformCall {
    let deploys = deploys(state);
    warnings.push(AUTO_DEPLOY.into());
    warnings.extend(deploys.iter().filter(|deploy| deploy.is_open()).map(|open| {
        format!(
            "Deploy {} is {}; this will replace it, perhaps after queuing behind it.",
            open.id, open.status
        )
    }));
    call(state, tool, arguments, history::snapshot(&deploys), warnings)
}

pub(super) fn roll_back(state: &ServiceState, to: &Release) -> PlatformCall {
    let deploys = deploys(state);
    if let Some(incoming) = state.incoming.as_ref().filter(|_| *to == state.current) {
        return cancel(state, &deploys, incoming);
    }
    let target = deploys.iter().find(|deploy| deploy.id == to.revision);
    if let Some(target) = target.filter(|target| tag_has_moved(target, &deploys)) {
        return return_by_digest(state, &deploys, target);
    }
    // These warnings are short, so that a phone shows them on its first screen.
    let restores = "This also restores that deploy's variables, secret files, \
         replicas and pre-deploy command.";
    let pulls = match target.filter(|target| target.has_tag()).map(Deploy::digest) {
        None => "",
        Some("") => " bex pulls the tag again, and the gate cannot tell whether it has moved.",
        Some(_) => " bex pulls the tag again, which may have moved.",
    };
    deploy(state, ROLL_BACK, json!({ "deployId": to.revision }), vec![format!("{restores}{pulls}")])
}

/// Rolls back by canceling the incoming deploy. bex would queue a real rollback behind that deploy,
/// which may be stuck, and it refuses a rollback to the release that is live.
fn cancel(state: &ServiceState, deploys: &[Deploy], incoming: &Release) -> PlatformCall {
    let stays = format!(
        "This cancels deploy {}, which is not live yet. {} goes on serving.",
        incoming.revision, state.current.revision
    );
    let next = deploys.iter().filter(|deploy| deploy.is_queued());
    let next = next.map(|queued| format!("Deploy {} is queued, and will run next.", queued.id));
    let warnings = [stays, AUTO_DEPLOY.into()].into_iter().chain(next).collect();
    call(
        state,
        CANCEL,
        json!({ "deployId": incoming.revision }),
        history::snapshot(deploys),
        warnings,
    )
}

/// Whether the target's tag led to another image when bex last pulled it.
fn tag_has_moved(target: &Deploy, deploys: &[Deploy]) -> bool {
    let last_pull = deploys
        .iter()
        .find(|deploy| deploy.reference() == target.reference() && !deploy.digest().is_empty());
    target.has_tag()
        && !target.digest().is_empty()
        && last_pull.is_some_and(|deploy| deploy.digest() != target.digest())
}

/// Rolls back by deploying the target's image by its digest. bex's own rollback would pull the tag
/// again, and so bring the newer image back.
fn return_by_digest(state: &ServiceState, deploys: &[Deploy], target: &Deploy) -> PlatformCall {
    let name = target.reference();
    // A registry's port also follows a colon.
    let repository = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(name, |(repository, _)| repository);
    let mut warnings = vec![format!(
        "The tag {name} has moved since {}, so this deploys that image by its digest, \
         with the saved settings.",
        target.id
    )];
    let saved = deploys.iter().find(|deploy| deploy.changes_settings());
    if let Some(changed) = saved.filter(|deploy| target.settings.as_ref() != Some(&deploy.id)) {
        warnings.push(format!(
            "Deploy {} changed the settings, and this does not undo that.",
            changed.id
        ));
    }
    deploy(
        state,
        TRIGGER,
        json!({ "imageUrl": format!("{repository}@{}", target.digest()) }),
        warnings,
    )
}

pub(super) fn scale(state: &ServiceState, replicas: u64) -> PlatformCall {
    let autoscaled = (state.raw_service["autoscaling"]["enabled"] == true)
        .then(|| "Autoscaling is on, and will set the number of instances again.".into());
    let snapshot = json!({ "replicas": state.replicas });
    call(
        state,
        SCALE,
        json!({ "numInstances": replicas }),
        snapshot,
        autoscaled.into_iter().collect(),
    )
}
