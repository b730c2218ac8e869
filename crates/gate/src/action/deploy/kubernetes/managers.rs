//! Warnings about other tools that manage a Deployment, and so may undo a change. No I/O.

use serde_json::Value;

struct Manager {
    /// The labels or annotations in which it puts the name of its application or release.
    keys: &'static [&'static str],
    kind: &'static str,
    /// What it will do about the change, and how to prevent that.
    next: &'static str,
}

const MANAGERS: [Manager; 4] = [
    Manager {
        keys: &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"],
        kind: "Argo CD application",
        next: "Its next sync undoes this, within seconds if self-heal is on. Turn automated sync \
            off, or make the same change in Git.",
    },
    Manager {
        keys: &["kustomize.toolkit.fluxcd.io/name"],
        kind: "Flux Kustomization",
        next: "Its next reconciliation undoes this. Suspend it, or make the same change in Git.",
    },
    Manager {
        keys: &["helm.toolkit.fluxcd.io/name"],
        kind: "Flux HelmRelease",
        next: "Its next upgrade undoes this, as does its next reconciliation if drift detection is \
            on. Suspend it, or make the same change in Git.",
    },
    Manager {
        keys: &["meta.helm.sh/release-name"],
        kind: "Helm release",
        next: "The next `helm upgrade` undoes this, or fails with a conflict if it applies on the \
            server side. Make the same change in the release's values, or use the \
            gate's Helm skills.",
    },
];

/// For each of the Deployment's managers, a sentence that names it, and what it will do next.
fn managers(deployment: &Value) -> impl Iterator<Item = (String, &'static str)> {
    let metadata = &deployment["metadata"];
    MANAGERS.iter().filter_map(move |manager| {
        let value = manager.keys.iter().find_map(|key| {
            metadata["annotations"][key].as_str().or(metadata["labels"][key].as_str())
        })?;
        // An Argo CD tracking id is the application's name, a colon, and the resource.
        let name = value.split(':').next()?;
        Some((format!("The {} {name:?} manages this Deployment.", manager.kind), manager.next))
    })
}

pub(super) fn warnings(deployment: &Value) -> Vec<String> {
    managers(deployment).map(|(who, next)| format!("{who} {next}")).collect()
}

/// The warnings for a restart. It changes nothing that a manager sets, but a manager may remove its
/// annotation.
pub(super) fn warnings_of_restart(deployment: &Value) -> Vec<String> {
    let next = "If it removes the restart's annotation, the pods restart again.";
    managers(deployment).map(|(who, _)| format!("{who} {next}")).collect()
}
