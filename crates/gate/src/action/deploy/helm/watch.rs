//! Finding a rollback in a release's history, and following it until it is live. No I/O.

use countersign_protocol::Timestamp;

use super::history::Entry;
use super::readiness::{Workload, overall};
use crate::action::deploy::json::count;
use crate::action::deploy::planned::PlannedChange;
use crate::action::deploy::platform::{CurrentHealth, Operation, Progress};
use crate::model::Reason;

/// What to tell whoever finds that a release's newest revision is not deployed.
pub(super) fn explain(entry: &Entry) -> String {
    let advice = if entry.is_pending() {
        ". Unless a helm command is still at work on it, the release is stuck, and `helm upgrade` \
         will refuse it. A rollback that names a `revision` clears that"
    } else if entry.status == "failed" {
        ", and may have changed only some of its objects"
    } else {
        ""
    };
    format!("revision {} {}{advice}", entry.revision, entry.standing())
}

/// The revision that the plan's rollback has made, if `history` has one. It is newest first.
pub(super) fn operation(planned: &PlannedChange, history: &[Entry]) -> Option<Operation> {
    let before = count(&planned.facts.snapshot["revision"]);
    let target = planned.argument("revision").as_u64();
    // A rollback that fails loses the description that names its target.
    let entry = history.iter().take_while(|entry| entry.revision > before).find(|entry| {
        entry.rolled_back_to() == target
            || entry.is_failed_rollback() && entry.revision == before + 1
    })?;
    let [namespace, release] =
        ["namespace", "release"].map(|name| planned.argument(name).as_str().unwrap_or_default());
    Some(Operation {
        id: format!("{namespace}/{release}@{}", entry.revision),
        actual_identity: None,
        unfinished: (!entry.was_deployed())
            .then(|| format!("In `helm history`, {}", explain(entry))),
    })
}

/// How far the operation has got, given the release's newest revision and its workloads.
pub(super) fn progress(operation: &Operation, newest: &Entry, workloads: &[Workload]) -> Progress {
    let revision = newest.revision.to_string();
    if operation.id.rsplit('@').next() != Some(&revision) {
        let text = format!("Revision {revision} replaced the rollback before the gate saw it live");
        return Progress::Ended(Reason::ReleaseSuperseded, text);
    }
    if newest.is_pending() {
        return Progress::Rolling(explain(newest));
    }
    if newest.status != "deployed" {
        let text = format!("In `helm history`, {}", explain(newest));
        return Progress::Ended(Reason::ReleaseNotReady, text);
    }
    let began = newest.updated.parse::<Timestamp>().ok();
    let has_missed_deadline = |workload: &&Workload| {
        workload.health != CurrentHealth::Healthy
            && workload.given_up_at.zip(began).is_some_and(|(at, began)| at > began)
    };
    match (workloads.iter().find(has_missed_deadline), overall(workloads)) {
        (Some(Workload { detail, .. }), _) => {
            Progress::Ended(Reason::ReleaseNotReady, format!("Kubernetes gave up on {detail}"))
        }
        (None, (CurrentHealth::Healthy, _)) => Progress::Live(revision),
        (None, (_, detail)) => Progress::Rolling(detail),
    }
}
