//! A run: episodes one after another, each with a seed that follows from the one before.

use std::collections::BTreeMap;
use std::fmt;

use countersign_trust::digest;
use serde::Serialize;
use strum::VariantArray;

use crate::episode;
use crate::paths::Path;

/// A run of this many faults must reach every rare path.
pub const LONG_RUN: u64 = 100_000;

/// What a run did and found. It stops at the first episode that has a violation.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub seed: u64,
    pub faults: u64,
    pub episodes: u64,
    pub tasks: usize,
    pub effects: usize,
    /// How many faults there were of each kind.
    pub kinds: BTreeMap<&'static str, u64>,
    /// How often each rare path was reached.
    pub paths: BTreeMap<&'static str, u64>,
    /// A digest of all that happened.
    pub trace: String,
    pub violations: Vec<String>,
    /// The arguments that play this run again, as far as its violation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// The lines of the last episode's trace that bear on its first violation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub story: Vec<String>,
}

pub fn run(seed: u64, faults: u64) -> Report {
    let paths = Path::VARIANTS.iter().map(|path| (path.into(), 0)).collect();
    let mut report = Report { seed, paths, ..Report::default() };
    let mut seed = seed;
    while report.episodes == 0 || report.faults < faults {
        let played = episode::play(seed, faults - report.faults);
        let injected = played.faults.values().sum::<u64>();
        report.episodes += 1;
        report.faults += injected;
        report.tasks += played.tasks;
        report.effects += played.effects;
        add(&mut report.kinds, played.faults);
        add(&mut report.paths, played.paths);
        report.trace = digest::of(&(&report.trace, played.digest));
        if !played.violations.is_empty() {
            // An episode does not always repeat by itself, most likely because a runtime drops its
            // tasks in an order that follows from their ids, which tokio counts for the process.
            let replay = Some(format!("--seed {} --faults {}", report.seed, report.faults));
            return Report { violations: played.violations, replay, story: played.story, ..report };
        }
        seed = fastrand::Rng::with_seed(seed).u64(..);
    }
    report.violations = report.unreached();
    report
}

fn add<K: Into<&'static str>>(totals: &mut BTreeMap<&'static str, u64>, counts: BTreeMap<K, u64>) {
    for (key, count) in counts {
        *totals.entry(key.into()).or_default() += count;
    }
}

impl Report {
    fn unreached(&self) -> Vec<String> {
        let missed = self.paths.iter().filter(|(_, count)| **count == 0 && self.faults >= LONG_RUN);
        missed.map(|(path, _)| format!("this rare path was never reached: {path}")).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, faults, episodes, tasks, effects, trace, .. } = self;
        for (title, counts) in [("Faults", &self.kinds), ("Rare paths", &self.paths)] {
            writeln!(f, "{title}:")?;
            counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {name}"))?;
        }
        writeln!(
            f,
            "Seed {seed}: {faults} faults, {episodes} episodes, {tasks} tasks, {effects} effects"
        )?;
        writeln!(f, "Trace: {trace}")?;
        self.story.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.violations.iter().try_for_each(|violation| writeln!(f, "Violation: {violation}"))?;
        match &self.replay {
            Some(arguments) => writeln!(f, "To play this run again: {arguments}"),
            None if self.violations.is_empty() => writeln!(f, "No violations."),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_fails_for_a_path_that_it_never_reached() {
        let paths = || BTreeMap::from([("rare", 0), ("common", 9)]);
        let unreached = |faults| Report { faults, paths: paths(), ..Report::default() }.unreached();
        assert_eq!(unreached(LONG_RUN), ["this rare path was never reached: rare"]);
        assert!(unreached(LONG_RUN - 1).is_empty());
    }
}
