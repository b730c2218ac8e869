//! Which release "the last healthy one" is. These rules are pure.

use serde::{Deserialize, Serialize};

use crate::model::{Ending, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Release {
    /// The platform's name for it, which a rollback may change.
    pub revision: String,
    /// Equal for releases that run the same thing, whatever their revisions.
    pub identity: String,
    pub image: String,
    /// The identities under which the gate may have stored it, when it knew less of it.
    #[serde(skip)]
    pub aliases: Vec<String>,
}

impl Release {
    pub fn is_among(&self, identities: &[String]) -> bool {
        self.aliases.iter().chain([&self.identity]).any(|identity| identities.contains(identity))
    }
}

/// What the platform shows of an earlier release's health, with the words that say so.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Shown(String),
    /// Nothing speaks against it.
    Presumed(String),
    Bad(String),
}

#[derive(Debug, PartialEq)]
pub(super) struct Choice<'a> {
    pub release: &'a Release,
    pub why: String,
    pub warnings: Vec<String>,
}

/// `earlier` is newest first, and `abandoned` holds the identities that we have rolled back from.
pub(super) fn choose<'a>(
    current: &Release,
    earlier: &'a [(Release, Health)],
    abandoned: &[String],
    named: Option<&str>,
) -> Result<Choice<'a>, Ending> {
    let different = || earlier.iter().filter(|(release, _)| release.identity != current.identity);
    let (release, health) = match named {
        Some(named) => different().find(|(release, _)| release.revision == named).ok_or_else(|| {
            let known: Vec<_> = different().map(|(release, _)| release.revision.as_str()).collect();
            Ending::new(Reason::UnknownRevision, format!("The revision {named:?} is not an earlier release that differs from the current one; those are {known:?}"))
        })?,
        None => {
            let fresh = || different().filter(|(release, _)| !release.is_among(abandoned));
            let shown = fresh().find(|(_, health)| matches!(health, Health::Shown(_)));
            shown.or_else(|| fresh().find(|(_, health)| matches!(health, Health::Presumed(_)))).ok_or_else(|| {
                let text = "No earlier release counts as healthy: each has failed, has been rolled back from, or is the same as the current one. Name a `revision` to choose one anyway";
                Ending::new(Reason::NoHealthyRelease, text)
            })?
        }
    };
    let (why, doubt) = match health {
        Health::Shown(why) => (why, None),
        Health::Presumed(why) => (
            why,
            Some(format!("The platform has no record of revision {}'s health.", release.revision)),
        ),
        Health::Bad(why) => {
            (why, Some(format!("Revision {} does not count as healthy: {why}.", release.revision)))
        }
    };
    let returns = release
        .is_among(abandoned)
        .then(|| format!("The gate has rolled back from revision {} before.", release.revision));
    let why =
        if named.is_some() { format!("the requester named it, and {why}") } else { why.clone() };
    Ok(Choice { release, why, warnings: doubt.into_iter().chain(returns).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(revision: u32, identity: &str) -> Release {
        Release { revision: revision.to_string(), identity: identity.into(), ..Release::default() }
    }

    type Earlier = (u32, &'static str, fn(String) -> Health);

    fn pick(
        earlier: &[Earlier],
        abandoned: &[&str],
        named: Option<&str>,
    ) -> Result<(String, usize), Reason> {
        let earlier: Vec<_> = earlier
            .iter()
            .map(|(n, identity, health)| (release(*n, identity), health("why".into())))
            .collect();
        let abandoned: Vec<String> = abandoned.iter().map(|&it| it.into()).collect();
        let choice = choose(&release(9, "now"), &earlier, &abandoned, named)
            .map_err(|ending| ending.reason)?;
        Ok((choice.release.revision.clone(), choice.warnings.len()))
    }

    #[test]
    fn shown_health_beats_a_newer_release_of_which_nothing_is_known() {
        let earlier: [Earlier; 3] =
            [(3, "c", Health::Bad), (2, "b", Health::Presumed), (1, "a", Health::Shown)];
        assert_eq!(pick(&earlier, &[], None), Ok(("1".into(), 0)));
        assert_eq!(pick(&earlier[..2], &[], None), Ok(("2".into(), 1)));
    }

    #[test]
    fn a_release_that_we_left_is_never_picked_under_any_revision_but_can_be_named() {
        let earlier: [Earlier; 3] =
            [(8, "now", Health::Shown), (7, "bad", Health::Shown), (2, "bad", Health::Shown)];
        assert_eq!(pick(&earlier, &["bad"], None), Err(Reason::NoHealthyRelease));
        assert_eq!(pick(&earlier, &["bad"], Some("2")), Ok(("2".into(), 1)));
        assert_eq!(pick(&earlier, &[], Some("8")), Err(Reason::UnknownRevision));
    }
}
