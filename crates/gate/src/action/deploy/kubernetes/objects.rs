//! Reading releases, health and progress out of Deployments and ReplicaSets. No I/O.

use std::collections::HashMap;

use countersign_trust::digest;
use serde_json::Value;

use crate::action::deploy::choice::{PastHealth, Release};
use crate::action::deploy::json::{count, items, text};
use crate::action::deploy::platform::{CurrentHealth, Progress};

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
pub(super) const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The label that tells a Deployment's ReplicaSets apart, and ends the name of each.
pub(super) const HASH: &str = "pod-template-hash";

/// Whether the controller has seen the Deployment's latest change.
pub(in crate::action::deploy) fn is_observed(deployment: &Value) -> bool {
    count(&deployment["status"]["observedGeneration"])
        >= count(&deployment["metadata"]["generation"])
}

/// A Deployment's or ReplicaSet's pod template, as a Deployment holds it.
pub(super) fn template(object: &Value) -> Value {
    let mut template = object["spec"]["template"].clone();
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.remove(HASH);
    }
    template
}

/// Whether the Deployment's template is unchanged by conversion to YAML, which kubectl does to
/// every JSON patch. It refuses some control characters, and folds a few others as line breaks.
pub(super) fn survives_yaml(deployment: &Value) -> bool {
    let is_lost =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}');
    !deployment["spec"]["template"].to_string().contains(is_lost)
}

/// The release that a Deployment or ReplicaSet runs. Its identity is a digest of the template
/// without the restart annotation. The revision would not do, since a rollback renumbers it and a
/// restart makes a new one.
pub(super) fn release(object: &Value) -> Release {
    let template = template(object);
    let mut annotations =
        template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(RESTARTED_AT);
    let images: Vec<_> =
        items(&template["spec"]["containers"]).map(|container| text(&container["image"])).collect();
    Release {
        revision: text(&object["metadata"]["annotations"][REVISION]).into(),
        identity: digest::of(&(&template["metadata"]["labels"], annotations, &template["spec"])),
        image: images.join(", "),
        aliases: Vec::new(),
    }
}

/// Every revision number that a ReplicaSet has had, oldest first. It gets a new one each time the
/// Deployment returns to its template.
pub(super) fn revisions(set: &Value) -> Vec<u64> {
    let annotations = &set["metadata"]["annotations"];
    text(&annotations[EARLIER_REVISIONS])
        .split(',')
        .chain([text(&annotations[REVISION])])
        .filter_map(|revision| revision.parse().ok())
        .collect()
}

/// The health of each of a Deployment's ReplicaSets.
pub(super) fn past_health(sets: &[Value]) -> Vec<PastHealth> {
    let histories: Vec<_> = sets.iter().map(revisions).collect();
    // Maps each revision to the first revision that had the same template.
    let first_run: HashMap<_, _> =
        histories.iter().flat_map(|own| own.iter().map(|revision| (*revision, own[0]))).collect();
    let health = |(set, own): (&Value, &Vec<u64>)| {
        let successor = own.last().and_then(|last| first_run.get(&last.saturating_add(1)));
        if successor.is_some_and(|first| *first < own[0]) {
            return PastHealth::Bad("a rollback replaced it".into());
        }
        match (count(&set["status"]["readyReplicas"]), count(&set["spec"]["replicas"])) {
            (0, 0) => PastHealth::Presumed(
                "it came before the current release and was scaled down, which \
                 leaves no record of its health"
                    .into(),
            ),
            (0, wanted) => PastHealth::Bad(format!("none of its {wanted} pods is ready")),
            (ready, _) => PastHealth::Shown(format!("it has {ready} ready pods now")),
        }
    };
    sets.iter().zip(&histories).map(health).collect()
}

/// How far the Deployment's present template has got.
pub(super) fn rollout(deployment: &Value) -> Progress {
    let status = &deployment["status"];
    let wanted = count(&deployment["spec"]["replicas"]);
    let all = count(&status["replicas"]);
    let updated = count(&status["updatedReplicas"]);
    let available = count(&status["availableReplicas"]);
    let observed = is_observed(deployment);
    if observed && updated == wanted && all == wanted && available >= wanted {
        Progress::Live(release(deployment).revision)
    } else if !observed || deployment["spec"]["paused"] == true {
        Progress::Queued
    } else {
        Progress::Rolling(format!(
            "{updated} of {wanted} pods are updated, {available} of {all} are available"
        ))
    }
}

/// The condition with which the controller gives up on a rollout. It can outlast that rollout.
pub(in crate::action::deploy) fn deadline_exceeded(deployment: &Value) -> Option<&Value> {
    items(&deployment["status"]["conditions"]).find(|condition| {
        condition["type"] == "Progressing" && condition["reason"] == "ProgressDeadlineExceeded"
    })
}

/// The health of the Deployment's current release, and the reason in words.
pub(in crate::action::deploy) fn current_health(deployment: &Value) -> (CurrentHealth, String) {
    let is_moving = items(&deployment["status"]["conditions"]).any(|condition| {
        condition["type"] == "Progressing"
            && condition["status"] == "True"
            && condition["reason"] != "NewReplicaSetAvailable"
    });
    match rollout(deployment) {
        Progress::Live(_) => (
            CurrentHealth::Healthy,
            format!("all {} pods are available", count(&deployment["spec"]["replicas"])),
        ),
        Progress::Rolling(detail) if is_moving => (CurrentHealth::Deploying, detail),
        Progress::Rolling(detail) => (CurrentHealth::Unhealthy, detail),
        _ => (CurrentHealth::Deploying, "the rollout is paused, or has not begun".into()),
    }
}
