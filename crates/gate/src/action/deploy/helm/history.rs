//! What a release's history says of each revision. No I/O.

use countersign_trust::digest;
use serde::{Deserialize, Serialize};

use super::manifest;
use crate::action::deploy::choice::{PastHealth, Release};

/// A row of `helm history`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub revision: u64,
    pub updated: String,
    pub status: String,
    pub chart: String,
    /// A failure's can quote the manifest, so it is never shown.
    pub description: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Revision {
    pub entry: Entry,
    /// A line for each: `KIND/NAME [EVENT EVENT]`.
    pub hooks: String,
    pub manifest: String,
}

impl Entry {
    pub fn is_pending(&self) -> bool {
        self.status.starts_with("pending")
    }

    /// Helm can mark a revision that failed, or never ended, as superseded. Only its description
    /// then tells.
    pub fn was_deployed(&self) -> bool {
        let words = &self.description;
        let has_failed = ["Release \"", "Upgrade \"", "Rollback \""]
            .iter()
            .any(|start| words.starts_with(start) && words.contains("\" failed"));
        let never_ended = words == "Preparing upgrade" || words == "Initial install underway";
        self.status == "deployed" || self.status == "superseded" && !has_failed && !never_ended
    }

    /// The revision that it returned to, if it is a rollback that has not failed.
    pub fn rolled_back_to(&self) -> Option<u64> {
        self.description.strip_prefix("Rollback to ")?.parse().ok()
    }

    pub fn is_failed_rollback(&self) -> bool {
        self.description.starts_with("Rollback \"") && !self.was_deployed()
    }

    /// Whether it is a rollback that has failed or is pending.
    pub fn is_unfinished_rollback(&self) -> bool {
        self.is_failed_rollback() || self.status == "pending-rollback"
    }

    /// How a revision that is not deployed stands, to follow "revision N".
    pub fn standing(&self) -> String {
        match &*self.status {
            status if self.is_pending() => format!("has been {status} since {}", self.updated),
            "failed" | "superseded" => "has failed".into(),
            status => format!("is {status}"),
        }
    }
}

impl Revision {
    /// Revisions with one manifest are the same release. One that is pending or uninstalled is a
    /// release of its own, since returning to its manifest mends it.
    pub fn release(&self) -> Release {
        let Self { entry, manifest, .. } = self;
        let is_broken_off = entry.is_pending() || entry.status.starts_with("uninstall");
        let images = manifest::images(manifest);
        Release {
            revision: entry.revision.to_string(),
            identity: digest::of(&(manifest, is_broken_off.then_some(entry.revision))),
            image: if images.is_empty() { entry.chart.clone() } else { images.join(", ") },
            aliases: Vec::new(),
        }
    }

    /// The hooks that a rollback to it runs.
    pub fn rollback_hooks(&self) -> Vec<&str> {
        let hooks = self.hooks.lines().filter_map(|line| line.split_once(' '));
        hooks.filter(|(_, events)| events.contains("-rollback")).map(|(name, _)| name).collect()
    }
}

/// The place in `all`, which is newest first, of the revision that a rollback starts from. That is
/// never an unfinished rollback: its manifest is where the release was to go, not where it is.
pub(super) fn starting_point(all: &[Revision]) -> usize {
    all.iter().position(|run| !run.entry.is_unfinished_rollback()).unwrap_or_default()
}

/// The health of the revision at this place in `all`, which is newest first.
///
/// A revision that Helm has deployed is only presumed to be healthy: without `--wait`, Helm does
/// not look at the pods.
pub(super) fn past_health(all: &[Revision], place: usize) -> PastHealth {
    let Revision { entry, manifest, .. } = &all[place];
    if !entry.was_deployed() {
        return PastHealth::Bad(format!("it {}", entry.standing()));
    }
    let ran = |run: &Revision, manifest: &str| run.manifest == manifest && run.entry.was_deployed();
    let first_run = |manifest: &str| all.iter().rposition(|run| ran(run, manifest));
    let last_run = all.iter().position(|run| ran(run, manifest)).unwrap_or(place);
    // An upgrade that failed has replaced nothing. Even a rollback that failed is a verdict.
    let successor = all[..last_run].iter().rfind(|Revision { entry, .. }| {
        entry.was_deployed() || entry.is_failed_rollback() || entry.rolled_back_to().is_some()
    });
    let oldest = all.last().map(|run| run.entry.revision);
    let went_back = successor.is_some_and(|next| {
        first_run(&next.manifest) > first_run(manifest)
            || next.entry.rolled_back_to().is_some_and(|to| Some(to) < oldest)
    });
    match went_back {
        true => PastHealth::Bad("someone went back from it to an older release".into()),
        false => PastHealth::Presumed("Helm deployed it, and no older release replaced it".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::deploy::choice::choose;

    /// The revision that a rollback picks. Each row, oldest first, is a manifest, a status and a
    /// description, and the first is revision 3.
    fn pick(rows: &[(&str, &str, &str)]) -> Option<u64> {
        let revision =
            |(&(manifest, status, words), revision): (&(&str, &str, &str), _)| Revision {
                entry: Entry {
                    revision,
                    status: status.into(),
                    description: words.into(),
                    ..Entry::default()
                },
                manifest: manifest.into(),
                hooks: String::new(),
            };
        let mut all: Vec<_> = rows.iter().zip(3..).map(revision).collect();
        all.reverse();
        let from = starting_point(&all);
        let earlier: Vec<_> = (from + 1..all.len())
            .map(|place| (all[place].release(), past_health(&all, place)))
            .collect();
        choose(&all[from].release(), &earlier, &[], None).ok()?.release.revision.parse().ok()
    }

    const fn was(manifest: &str) -> (&str, &str, &str) {
        (manifest, "superseded", "Upgrade complete")
    }

    const fn failed_upgrade(manifest: &str) -> (&str, &str, &str) {
        (manifest, "failed", "Upgrade \"web\" failed: timed out")
    }

    const NOW: (&str, &str, &str) = ("now", "deployed", "Upgrade complete");

    #[test]
    fn a_revision_that_failed_or_never_ended_is_passed_over_whatever_its_status_says() {
        for (status, words) in [
            ("failed", "Upgrade \"web\" failed: timed out"),
            ("superseded", "Release \"web\" failed: timed out"),
            ("superseded", "Preparing upgrade"),
            ("pending-upgrade", "Preparing upgrade"),
            ("uninstalled", "Uninstallation complete"),
        ] {
            assert_eq!(pick(&[was("a"), ("b", status, words), NOW]), Some(3), "{status} {words}");
        }
        assert_eq!(pick(&[was("a"), ("b", "superseded", "Fix failed logins"), NOW]), Some(4));
    }

    #[test]
    fn a_manifest_that_was_rolled_back_from_is_passed_over_under_any_revision() {
        let back = ("a", "deployed", "Rollback to 4");
        assert_eq!(pick(&[was("z"), was("a"), was("b"), was("b"), back]), Some(3));
        assert_eq!(pick(&[was("b"), ("a", "deployed", "Rollback to 1")]), None);
        assert_eq!(pick(&[was("a"), was("b"), was("a"), was("b"), NOW]), Some(6));
    }

    #[test]
    fn an_upgrade_that_failed_is_no_return_to_an_older_release_and_no_run_of_a_later_one() {
        assert_eq!(pick(&[was("a"), was("b"), failed_upgrade("a")]), Some(4));
        assert_eq!(pick(&[was("a"), failed_upgrade("now"), was("b"), NOW]), Some(5));
    }

    #[test]
    fn the_current_manifest_is_never_picked_and_a_failed_rollback_is_not_the_current_one() {
        assert_eq!(pick(&[was("a"), was("now"), NOW]), Some(3));
        assert_eq!(pick(&[was("a"), was("b"), failed_upgrade("b")]), Some(3));
        let failed = ("a", "failed", "Rollback \"web\" failed: conflict");
        assert_eq!(pick(&[was("a"), was("b"), failed]), Some(3));
    }
}
