//! The tools that also manage a Deployment, and what each will do about a change. These rules are pure.

use serde_json::Value;

struct Owner {
    /// The labels or annotations that name it.
    marks: &'static [&'static str],
    kind: &'static str,
    next: &'static str,
}

const OWNERS: [Owner; 4] = [
    Owner {
        marks: &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"],
        kind: "Argo CD application",
        next: "Its next sync undoes this, within seconds if self-heal is on. Turn automated sync off, or make the same change in Git.",
    },
    Owner {
        marks: &["kustomize.toolkit.fluxcd.io/name"],
        kind: "Flux Kustomization",
        next: "Its next reconciliation undoes this. Suspend it, or make the same change in Git.",
    },
    Owner {
        marks: &["helm.toolkit.fluxcd.io/name"],
        kind: "Flux HelmRelease",
        next: "Its next upgrade undoes this, as does its next reconciliation if drift detection is on. Suspend it, or make the same change in Git.",
    },
    Owner {
        marks: &["meta.helm.sh/release-name"],
        kind: "Helm release",
        next: "The next `helm upgrade` undoes this, or fails with a conflict if it applies on the server side. Make the same change in the release's values.",
    },
];

/// For each owner, the sentence that names it and what it does next.
fn owners(deployment: &Value) -> impl Iterator<Item = (String, &'static str)> {
    let metadata = &deployment["metadata"];
    OWNERS.iter().filter_map(move |owner| {
        let mark = owner.marks.iter().find_map(|mark| {
            metadata["annotations"][mark].as_str().or(metadata["labels"][mark].as_str())
        })?;
        // A tracking id goes on to name the resource.
        let name = mark.split(':').next()?;
        Some((format!("The {} {name:?} manages this Deployment.", owner.kind), owner.next))
    })
}

pub(super) fn warnings(deployment: &Value) -> Vec<String> {
    owners(deployment).map(|(who, next)| format!("{who} {next}")).collect()
}

/// A restart changes nothing that an owner sets, so there is nothing to undo.
pub(super) fn warnings_of_restart(deployment: &Value) -> Vec<String> {
    let next = "If it removes the restart's annotation, the pods restart again.";
    owners(deployment).map(|(who, _)| format!("{who} {next}")).collect()
}
