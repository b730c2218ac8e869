//! Following a patch until its effect is live. No I/O.

use countersign_protocol::Timestamp;
use serde_json::Value;

use super::objects::{RESTARTED_AT, deadline_exceeded, is_observed, release, rollout, template};
use super::patch;
use crate::action::deploy::json::{count, text};
use crate::action::deploy::planned::PlannedChange;
use crate::action::deploy::platform::{Operation, Progress};
use crate::model::Reason;
use crate::settings::PlatformAction;

/// The patch's operation, if the API server is known to have accepted the patch or the Deployment
/// shows its effect.
pub(super) fn operation(
    planned: &PlannedChange,
    deployment: &Value,
    was_accepted: bool,
) -> Option<Operation> {
    let metadata = &deployment["metadata"];
    let now = release(deployment);
    let is_shown = match (planned.facts.replicas, planned.action) {
        (Some(replicas), _) => deployment["spec"]["replicas"] == replicas.to,
        (_, PlatformAction::Restart) => {
            let stamp = &deployment["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT];
            patch::restart_stamp(planned.argument("patchData")) == Some(stamp)
        }
        _ => now.identity == planned.facts.to.identity,
    };
    let [namespace, name] = ["namespace", "name"].map(|member| text(&metadata[member]));
    (was_accepted || is_shown).then(|| Operation {
        id: format!("{namespace}/{name}@{}", count(&metadata["generation"])),
        actual_identity: template_is_from_patch(planned, deployment).then_some(now.identity),
        unfinished: None,
    })
}

/// Whether the Deployment's template came from this patch, even if an admission webhook changed it.
fn template_is_from_patch(planned: &PlannedChange, deployment: &Value) -> bool {
    let snapshot = &planned.facts.snapshot;
    let now = release(deployment);
    if count(&deployment["metadata"]["generation"]) == count(&snapshot["generation"]) + 1 {
        return true;
    }
    // Scaling also raises the generation, so fall back on the revision. Two patches in quick
    // succession can share a revision, so the images must also be the planned ones, though they may
    // be pinned to a digest or come from a mirror.
    let is_next = matches!(
        (now.revision.parse::<u64>(), text(&snapshot["revision"]).parse::<u64>()),
        (Ok(now), Ok(then)) if now == then + u64::from(is_observed(deployment)) || now == then + 1
    );
    let has_image = |wanted: &str| {
        let name = wanted.rsplit('/').next().unwrap_or(wanted);
        let repository = name.split([':', '@']).next().unwrap_or(name);
        now.image.split(", ").filter_map(|image| image.rsplit('/').next()).any(|present| {
            let unpinned = present.split_once('@').map(|(unpinned, _)| unpinned);
            present == name
                || unpinned == Some(name)
                || unpinned == Some(repository) && !name.contains('@')
        })
    };
    is_next && planned.facts.to.image.split(", ").all(has_image)
}

/// The name of the ReplicaSet that the controller says it has given up on.
pub(super) fn timed_out_set(deployment: &Value) -> Option<&str> {
    let message = text(&deadline_exceeded(deployment)?["message"]);
    Some(message.strip_prefix("ReplicaSet \"")?.split_once('"')?.0)
}

/// Whether this change has missed the Deployment's progress deadline. The condition alone does not
/// show that: one set for an earlier template stays until some pod makes progress.
fn has_timed_out(planned: &PlannedChange, deployment: &Value, timed_out: Option<&Value>) -> bool {
    let Some(condition) = deadline_exceeded(deployment) else { return false };
    if timed_out_set(deployment).is_some() && planned.action != PlatformAction::Scale {
        return timed_out.is_some_and(|set| template(set) == template(deployment));
    }
    let given_at = text(&condition["lastUpdateTime"]).parse::<Timestamp>();
    given_at.is_ok_and(|at| at > planned.plan.created_at)
}

/// How far a scale has got. A rollout may be under way at the same time, so pods of any template
/// count.
fn scaling(deployment: &Value, wanted: u64) -> Progress {
    let [all, updated, available] = ["replicas", "updatedReplicas", "availableReplicas"]
        .map(|member| count(&deployment["status"][member]));
    if !is_observed(deployment) {
        Progress::Queued
    } else if available >= wanted
        && (all == wanted || updated < all && updated <= wanted && wanted > 0)
    {
        Progress::Live(release(deployment).revision)
    } else {
        Progress::Rolling(format!(
            "{available} of {all} pods are available, and {wanted} are wanted"
        ))
    }
}

/// How far the change has got. `timed_out` is the ReplicaSet that [`timed_out_set`] names.
pub(super) fn progress(
    planned: &PlannedChange,
    operation: &Operation,
    deployment: &Value,
    timed_out: Option<&Value>,
) -> Progress {
    let facts = &planned.facts;
    let now = release(deployment);
    let change = planned.noun();
    let superseded = |by: String| {
        let text = format!("{by} replaced the {change} before it was live");
        Progress::Ended(Reason::ReleaseSuperseded, text)
    };
    let progress = match facts.replicas {
        _ if deployment["metadata"]["uid"] != facts.snapshot["uid"] => {
            superseded("A new Deployment of the same name".into())
        }
        Some(replicas) if deployment["spec"]["replicas"] != replicas.to => {
            superseded(format!("A scale to {}", deployment["spec"]["replicas"]))
        }
        Some(replicas) => scaling(deployment, replicas.to),
        None if now.identity == facts.to.identity
            || operation.actual_identity == Some(now.identity) =>
        {
            rollout(deployment)
        }
        None => superseded(format!("Another release ({})", now.image)),
    };
    match progress {
        Progress::Rolling(detail) if has_timed_out(planned, deployment, timed_out) => {
            Progress::Ended(
                Reason::ReleaseNotReady,
                format!("Kubernetes gave up on the {change} at its progress deadline: {detail}"),
            )
        }
        progress => progress,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::objects::REVISION;
    use super::*;
    use crate::action::deploy::planned::Facts;
    use crate::model::Plan;

    /// A Deployment in mid-rollout: one of its two pods is updated.
    fn deployment(image: &str, generation: u64, revision: &str) -> Value {
        json!({
            "metadata": {
                "uid": "u",
                "generation": generation,
                "annotations": { REVISION: revision },
            },
            "spec": {
                "replicas": 2,
                "template": { "spec": { "containers": [{ "image": image }] } },
            },
            "status": {
                "observedGeneration": generation,
                "replicas": 3,
                "updatedReplicas": 1,
                "availableReplicas": 2,
            },
        })
    }

    /// Why a release of `web:2`, planned at generation 1, has ended, if it has. The Deployment was
    /// `first` just after the patch, and is `now` at the latest poll.
    fn ending(first: &Value, now: &Value, timed_out: Option<&Value>) -> Option<Reason> {
        let facts = Facts {
            to: release(&deployment("web:2", 0, "")),
            snapshot: json!({ "uid": "u", "generation": 1, "revision": "1" }),
            ..Facts::default()
        };
        let planned =
            PlannedChange { action: PlatformAction::Release, plan: &Plan::default(), facts };
        match progress(&planned, &operation(&planned, first, true)?, now, timed_out) {
            Progress::Ended(reason, _) => Some(reason),
            _ => None,
        }
    }

    #[test]
    fn a_template_that_a_webhook_rewrote_is_followed_through_scaling_and_no_other_is() {
        let scaled = deployment("mirror/web:2@sha256:a", 5, "2");
        assert_eq!(ending(&deployment("mirror/web:2@sha256:a", 2, "2"), &scaled, None), None);
        assert_eq!(ending(&scaled, &scaled, None), None);
        for other in [deployment("web:3", 3, "2"), deployment("web@sha256:b", 3, "3")] {
            assert_eq!(ending(&other, &other, None), Some(Reason::ReleaseSuperseded));
        }
    }

    #[test]
    fn a_deadline_that_an_earlier_template_missed_ends_nothing() {
        let mut now = deployment("web:2", 2, "2");
        now["status"]["conditions"] = json!([
            {
                "type": "Progressing",
                "reason": "ProgressDeadlineExceeded",
                "message": "ReplicaSet \"web-a\" has timed out progressing.",
                "lastUpdateTime": "2026-01-01T00:00:00Z",
            },
        ]);
        assert_eq!(ending(&now, &now, Some(&deployment("web:1", 1, "1"))), None);
        assert_eq!(ending(&now, &now, Some(&now)), Some(Reason::ReleaseNotReady));
    }
}
