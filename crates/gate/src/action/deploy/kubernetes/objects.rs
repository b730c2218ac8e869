//! What Deployments and ReplicaSets say. These rules are pure.

use countersign_trust::digest;
use serde_json::{Value, json};

use crate::action::deploy::choice::{Health, Release};
use crate::action::deploy::{Condition, Progress};

const REVISION: &str = "deployment.kubernetes.io/revision";
const EARLIER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn state(deployment: &Value) -> Value {
    json!({ "uid": deployment["metadata"]["uid"], "generation": deployment["metadata"]["generation"] })
}

/// A Deployment's or ReplicaSet's pod template, as a Deployment holds it.
pub(super) fn template(object: &Value) -> Value {
    let mut template = object["spec"]["template"].clone();
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.remove("pod-template-hash");
    }
    template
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

/// Whether the revision after this set's last was a return to an older template.
fn was_rolled_back_from(set: &Value, sets: &[Value]) -> bool {
    let own = revisions(set);
    let next = own.last().map(|last| last + 1);
    sets.iter()
        .map(revisions)
        .any(|other| next.is_some_and(|it| other.contains(&it)) && other.first() < own.first())
}

pub(super) fn health(set: &Value, sets: &[Value]) -> Health {
    match (count(&set["status"]["readyReplicas"]), count(&set["spec"]["replicas"])) {
        _ if was_rolled_back_from(set, sets) => Health::Bad("a rollback replaced it".into()),
        (0, 0) => Health::Presumed("it came before the current release and was scaled down, which leaves no record of its health".into()),
        (0, wanted) => Health::Bad(format!("none of its {wanted} pods is ready")),
        (ready, _) => Health::Shown(format!("it has {ready} ready pods now")),
    }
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
    let seen = count(&status["observedGeneration"]) >= count(&deployment["metadata"]["generation"]);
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
