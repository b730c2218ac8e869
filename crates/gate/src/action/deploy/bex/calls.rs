//! The calls that change a service, and what approvers should know of each. These rules are pure.
//!
//! Every call names the service by its id, however the request spelled it.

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

/// A survey's records have been read as deploys once already.
fn deploys(survey: &ServiceState) -> Vec<Deploy> {
    history(&survey.records).unwrap_or_default()
}

fn call(
    survey: &ServiceState,
    tool: &'static str,
    more: Value,
    state: Value,
    warnings: Vec<String>,
) -> PlatformCall {
    let mut arguments = object(more);
    arguments.insert("serviceId".into(), survey.source["id"].clone());
    PlatformCall { tool, arguments: arguments.into(), state, warnings, facts: Map::new() }
}

/// A call that opens a deploy.
pub(super) fn deploy(
    survey: &ServiceState,
    tool: &'static str,
    more: Value,
    mut warnings: Vec<String>,
) -> PlatformCall {
    let deploys = deploys(survey);
    warnings.push(AUTO_DEPLOY.into());
    warnings.extend(deploys.iter().filter(|it| it.is_open()).map(|open| {
        format!(
            "Deploy {} is {}; this will replace it, perhaps after queuing behind it.",
            open.id, open.status
        )
    }));
    call(survey, tool, more, history::state(&deploys), warnings)
}

pub(super) fn roll_back(survey: &ServiceState, to: &Release) -> PlatformCall {
    let deploys = deploys(survey);
    if let Some(incoming) = survey.incoming.as_ref().filter(|_| *to == survey.current) {
        return cancel(survey, &deploys, incoming);
    }
    let target = deploys.iter().find(|deploy| deploy.id == to.revision);
    if let Some(target) = target.filter(|target| tag_has_moved(target, &deploys)) {
        return return_by_digest(survey, &deploys, target);
    }
    // These are short, so that a phone shows them on its first screen.
    let restores = "This also restores that deploy's variables, secret files, replicas and pre-deploy command.";
    let pulls = match target.filter(|it| it.has_tag()).map(Deploy::digest) {
        None => "",
        Some("") => " bex pulls the tag again, and the gate cannot tell whether it has moved.",
        Some(_) => " bex pulls the tag again, which may have moved.",
    };
    deploy(
        survey,
        ROLL_BACK,
        json!({ "deployId": to.revision }),
        vec![format!("{restores}{pulls}")],
    )
}

/// bex would queue a rollback behind the stuck deploy, and refuses one to the release that is live.
fn cancel(survey: &ServiceState, deploys: &[Deploy], incoming: &Release) -> PlatformCall {
    let stays = format!(
        "This cancels deploy {}, which is not live yet. {} goes on serving.",
        incoming.revision, survey.current.revision
    );
    let next = deploys.iter().filter(|it| it.is_queued());
    let next = next.map(|queued| format!("Deploy {} is queued, and will run next.", queued.id));
    let warnings = [stays, AUTO_DEPLOY.into()].into_iter().chain(next).collect();
    call(
        survey,
        CANCEL,
        json!({ "deployId": incoming.revision }),
        history::state(deploys),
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

/// bex's own rollback would pull the tag again, and so bring the newer image back.
fn return_by_digest(survey: &ServiceState, deploys: &[Deploy], target: &Deploy) -> PlatformCall {
    let name = target.reference();
    // A registry's port also follows a colon.
    let repository =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |it| it.0);
    let mut warnings = vec![format!(
        "The tag {name} has moved since {}, so this deploys that image by its digest, with the saved settings.",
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
        survey,
        TRIGGER,
        json!({ "imageUrl": format!("{repository}@{}", target.digest()) }),
        warnings,
    )
}

pub(super) fn scale(survey: &ServiceState, replicas: u64) -> PlatformCall {
    let autoscaled = (survey.source["autoscaling"]["enabled"] == true)
        .then(|| "Autoscaling is on, and will set the number of instances again.".into());
    let state = json!({ "replicas": survey.replicas });
    call(
        survey,
        SCALE,
        json!({ "numInstances": replicas }),
        state,
        autoscaled.into_iter().collect(),
    )
}
