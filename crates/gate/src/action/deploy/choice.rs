//! Choosing the release that a rollback returns to: "the last healthy one". No I/O.

use serde::{Deserialize, Serialize};

use crate::model::{Ending, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Release {
    /// The platform's name for it, which a rollback may change.
    pub revision: String,
    /// Equal for releases that run the same thing, whatever their revisions.
    pub identity: String,
    pub image: String,
    /// Other identities that the gate may have stored for this release, before it knew the
    /// release's digest or settings.
    #[serde(skip)]
    pub aliases: Vec<String>,
}

impl Release {
    pub fn is_among(&self, identities: &[String]) -> bool {
        self.aliases.iter().chain([&self.identity]).any(|identity| identities.contains(identity))
    }
}

/// What the platform shows of an earlier release's health. Each variant has the evidence in words.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum PastHealth {
    /// The platform shows that it was healthy.
    Shown(String),
    /// The platform has no record either way.
    Presumed(String),
    /// It failed, or a rollback replaced it.
    Bad(String),
}

#[derive(Debug, PartialEq)]
pub(super) struct Choice<'a> {
    pub release: &'a Release,
    pub why: String,
    pub warnings: Vec<String>,
}

/// Chooses the release to return to: the revision `named`, or else the last healthy one. It is
/// never one that runs the same thing as `current`.
///
/// `earlier` is newest first. `abandoned` has the identities that the gate has rolled back from,
/// which are chosen only by name.
pub(super) fn choose<'a>(
    current: &Release,
    earlier: &'a [(Release, PastHealth)],
    abandoned: &[String],
    named: Option<&str>,
) -> Result<Choice<'a>, Ending> {
    let different = || earlier.iter().filter(|(release, _)| release.identity != current.identity);
    let (release, health) = match named {
        Some(named) => find_named(different(), named)?,
        None => find_last_healthy(different(), abandoned)?,
    };
    let (why, health_warning) = match health {
        PastHealth::Shown(why) => (why, None),
        PastHealth::Presumed(why) => (
            why,
            Some(format!("The platform has no record of revision {}'s health.", release.revision)),
        ),
        PastHealth::Bad(why) => {
            (why, Some(format!("Revision {} does not count as healthy: {why}.", release.revision)))
        }
    };
    let abandoned_warning = release
        .is_among(abandoned)
        .then(|| format!("The gate has rolled back from revision {} before.", release.revision));
    let why =
        if named.is_some() { format!("the requester named it, and {why}") } else { why.clone() };
    Ok(Choice {
        release,
        why,
        warnings: health_warning.into_iter().chain(abandoned_warning).collect(),
    })
}

fn find_named<'a>(
    candidates: impl Iterator<Item = &'a (Release, PastHealth)> + Clone,
    named: &str,
) -> Result<&'a (Release, PastHealth), Ending> {
    candidates.clone().find(|(release, _)| release.revision == named).ok_or_else(|| {
        let known: Vec<_> = candidates.map(|(release, _)| release.revision.as_str()).collect();
        let text = format!(
            "The revision {named:?} is not an earlier release that differs from the current \
             one; those are {known:?}"
        );
        Ending::new(Reason::UnknownRevision, text)
    })
}

/// The newest release that is shown to be healthy, or else the newest that is presumed to be.
fn find_last_healthy<'a>(
    candidates: impl Iterator<Item = &'a (Release, PastHealth)> + Clone,
    abandoned: &[String],
) -> Result<&'a (Release, PastHealth), Ending> {
    let mut eligible = candidates.filter(|(release, _)| !release.is_among(abandoned));
    let shown = eligible.clone().find(|(_, health)| matches!(health, PastHealth::Shown(_)));
    let presumed = || eligible.find(|(_, health)| matches!(health, PastHealth::Presumed(_)));
    shown.or_else(presumed).ok_or_else(|| {
        let text = "No earlier release counts as healthy: each has failed, has been rolled back \
             from, or is the same as the current one. Name a `revision` to choose one anyway";
        Ending::new(Reason::NoHealthyRelease, text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(revision: u32, identity: &str) -> Release {
        Release { revision: revision.to_string(), identity: identity.into(), ..Release::default() }
    }

    type Earlier = (u32, &'static str, fn(String) -> PastHealth);

    fn pick(
        earlier: &[Earlier],
        abandoned: &[&str],
        named: Option<&str>,
    ) -> Result<(String, usize), Reason> {
        let earlier: Vec<_> = earlier
            .iter()
            .map(|(n, identity, health)| (release(*n, identity), health("why".into())))
            .collect();
        let abandoned: Vec<String> = abandoned.iter().map(|&identity| identity.into()).collect();
        let choice = choose(&release(9, "now"), &earlier, &abandoned, named)
            .map_err(|ending| ending.reason)?;
        Ok((choice.release.revision.clone(), choice.warnings.len()))
    }

    #[test]
    fn shown_health_beats_a_newer_release_of_which_nothing_is_known() {
        let earlier: [Earlier; 3] = [
            (3, "c", PastHealth::Bad),
            (2, "b", PastHealth::Presumed),
            (1, "a", PastHealth::Shown),
        ];
        assert_eq!(pick(&earlier, &[], None), Ok(("1".into(), 0)));
        assert_eq!(pick(&earlier[..2], &[], None), Ok(("2".into(), 1)));
    }

    #[test]
    fn an_abandoned_release_is_never_picked_under_any_revision_but_can_be_named() {
        let earlier: [Earlier; 3] = [
            (8, "now", PastHealth::Shown),
            (7, "bad", PastHealth::Shown),
            (2, "bad", PastHealth::Shown),
        ];
        assert_eq!(pick(&earlier, &["bad"], None), Err(Reason::NoHealthyRelease));
        assert_eq!(pick(&earlier, &["bad"], Some("2")), Ok(("2".into(), 1)));
        assert_eq!(pick(&earlier, &[], Some("8")), Err(Reason::UnknownRevision));
    }
}
