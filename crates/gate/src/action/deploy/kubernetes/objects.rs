//! What Deployments and ReplicaSets say. These rules are pure.

use std::collections::HashMap;

use countersign_trust::digest;
use serde_json::Value;

use crate::action::deploy::choice::{Health, Release};
use crate::action::deploy::json::{count, items, text};
use crate::action::deploy::platform::{Condition, Progress};

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
pub(super) const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The label that tells a Deployment's ReplicaSets apart, and ends the name of each.
pub(super) const HASH: &str = "pod-template-hash";

/// Whether the controller has seen the Deployment's latest change.
pub(super) fn is_observed(deployment: &Value) -> bool {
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

/// Whether kubectl can take the Deployment's template through YAML, as it does every JSON patch.
/// It refuses some control characters, and takes a few others for line breaks and folds them.
pub(super) fn survives_yaml(deployment: &Value) -> bool {
    let is_lost =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}');
    !deployment["spec"]["template"].to_string().contains(is_lost)
}

/// A rollback renumbers a revision and a restart makes a new one, so the template is the identity.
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

/// Every revision that a ReplicaSet has been, oldest first. It gets a new one each time it returns.
pub(super) fn revisions(set: &Value) -> Vec<u64> {
    let annotations = &set["metadata"]["annotations"];
    text(&annotations[EARLIER_REVISIONS])
        .split(',')
        .chain([text(&annotations[REVISION])])
        .filter_map(|it| it.parse().ok())
        .collect()
}

/// The health of each of a Deployment's ReplicaSets.
pub(super) fn health(sets: &[Value]) -> Vec<Health> {
    let histories: Vec<_> = sets.iter().map(revisions).collect();
    // For each revision, the one as which its template first ran.
    let first_run: HashMap<_, _> =
        histories.iter().flat_map(|own| own.iter().map(|revision| (*revision, own[0]))).collect();
    let health = |(set, own): (&Value, &Vec<u64>)| {
        let successor = own.last().and_then(|last| first_run.get(&last.saturating_add(1)));
        match (count(&set["status"]["readyReplicas"]), count(&set["spec"]["replicas"])) {
            _ if successor.is_some_and(|first| *first < own[0]) => Health::Bad("a rollback replaced it".into()),
            (0, 0) => Health::Presumed("it came before the current release and was scaled down, which leaves no record of its health".into()),
            (0, wanted) => Health::Bad(format!("none of its {wanted} pods is ready")),
            (ready, _) => Health::Shown(format!("it has {ready} ready pods now")),
        }
    };
    sets.iter().zip(&histories).map(health).collect()
}

/// How far the Deployment's present template has got.
pub(super) fn rollout(deployment: &Value) -> Progress {
    let status = &deployment["status"];
    let [wanted, all, updated, available] = [
        &deployment["spec"]["replicas"],
        &status["replicas"],
        &status["updatedReplicas"],
        &status["availableReplicas"],
    ]
    .map(count);
    let seen = is_observed(deployment);
    if seen && updated == wanted && all == wanted && available >= wanted {
        Progress::Live(release(deployment).revision)
    } else if !seen || deployment["spec"]["paused"] == true {
        Progress::Queued
    } else {
        Progress::Rolling(format!(
            "{updated} of {wanted} pods are updated, {available} of {all} are available"
        ))
    }
}

pub(super) fn condition(deployment: &Value) -> (Condition, String) {
    let is_moving = items(&deployment["status"]["conditions"]).any(|it| {
        it["type"] == "Progressing"
            && it["status"] == "True"
            && it["reason"] != "NewReplicaSetAvailable"
    });
    match rollout(deployment) {
        Progress::Live(_) => (
            Condition::Healthy,
            format!("all {} pods are available", count(&deployment["spec"]["replicas"])),
        ),
        Progress::Rolling(detail) if is_moving => (Condition::Deploying, detail),
        Progress::Rolling(detail) => (Condition::Unhealthy, detail),
        _ => (Condition::Deploying, "the rollout is paused, or has not begun".into()),
    }
}
