//! Following a call until its effect is live. No I/O.

use serde_json::Value;

use super::calls::{CANCEL, RESTART, ROLL_BACK};
use super::history::{Deploy, digest_of, live, replicas};
use crate::action::deploy::json::text;
use crate::action::deploy::planned::PlannedChange;
use crate::action::deploy::platform::Progress;
use crate::model::Reason;
use crate::settings::PlatformAction;

/// The deploy that the plan's call started or canceled, if the history shows one.
pub(super) fn find_deploy<'a>(
    planned: &PlannedChange,
    deploys: &'a [Deploy],
) -> Option<&'a Deploy> {
    let named = text(planned.argument("deployId"));
    let to = &planned.facts.to;
    if planned.plan.tool == CANCEL {
        return deploys.iter().find(|deploy| deploy.id == named && deploy.status == "canceled");
    }
    let carries_out = |deploy: &&Deploy| match (&*planned.plan.tool, planned.argument("commitId")) {
        (ROLL_BACK, _) => deploy.rollback_of.as_deref() == Some(named),
        _ if deploy.is_rollback() || deploy.changes_settings() => false,
        (RESTART, _) => {
            [deploy.reference(), deploy.commit()].contains(&&*to.image)
                || digest_of(to).is_some_and(|digest| deploy.reference().ends_with(digest))
                // A build whose commit bex could not look up has neither an image nor a commit.
                || to.image == to.revision
        }
        (_, Value::String(commit)) => deploy.commit().starts_with(commit),
        _ => *planned.argument("imageUrl") == deploy.reference(),
    };
    let since_plan =
        deploys.iter().take_while(|deploy| planned.facts.snapshot["latest"] != *deploy.id);
    since_plan.filter(carries_out).last()
}

/// How far `deploy` has got. `deploys` is the service's history, newest first.
pub(super) fn progress(planned: &PlannedChange, deploy: &Deploy, deploys: &[Deploy]) -> Progress {
    let id = &deploy.id;
    let change = planned.noun();
    let to = &planned.facts.to;
    let mut newer = deploys.iter().take_while(|other| other.id != *id).peekable();
    let superseded = |by: &str| {
        Progress::Ended(Reason::ReleaseSuperseded, format!("{by} replaced the {change}, {id}"))
    };
    match &*deploy.status {
        "canceled" if planned.plan.tool == CANCEL => match live(deploys) {
            Some(live) if live.id == to.revision => Progress::Live(live.id.clone()),
            _ => superseded("A newer deploy"),
        },
        "live" => match digest_of(to).filter(|_| planned.action != PlatformAction::Release) {
            Some(wanted) if !["", wanted].contains(&deploy.digest()) => Progress::Ended(
                Reason::ReleaseMismatch,
                format!(
                    "The {change}, {id}, is live with another image: {} now leads \
                     to {}, and {} ran {wanted}",
                    deploy.reference(),
                    deploy.digest(),
                    to.revision
                ),
            ),
            _ => Progress::Live(id.clone()),
        },
        "deactivated" => superseded("A newer deploy"),
        "canceled" if newer.peek().is_some() => superseded("A newer deploy"),
        "canceled" => Progress::Ended(
            Reason::ReleaseCanceled,
            format!("The {change}, {id}, was canceled on bex"),
        ),
        status if deploy.has_failed() => Progress::Ended(
            Reason::ReleaseNotReady,
            format!(
                "The release never became ready: {}",
                deploy.failure_reason.as_deref().unwrap_or(status)
            ),
        ),
        // bex lets this deploy finish, but the rollback behind it will then replace it.
        _ if newer.any(|other| other.is_rollback() && other.is_open()) => {
            superseded("A rollback that waits behind it has")
        }
        _ if deploy.is_queued() => Progress::Queued,
        status => Progress::Rolling(format!("deploy {id} is {status}")),
    }
}

/// How far a scale has got. It starts no deploy, so this goes by the service's count and phase.
pub(super) fn scaling(planned: &PlannedChange, service: &Value, wanted: u64) -> Progress {
    match (replicas(service), text(&service["phase"])) {
        (other, _) if other != wanted => Progress::Ended(
            Reason::ReleaseSuperseded,
            format!("A scale to {other} replaced the scaling before it was live"),
        ),
        (_, "Failed") => Progress::Ended(Reason::ReleaseNotReady, "The service has failed".into()),
        (_, phase @ ("Pending" | "Building" | "Deploying")) => {
            Progress::Rolling(format!("the service's phase is {phase}"))
        }
        _ => Progress::Live(planned.facts.from.revision.clone()),
    }
}
