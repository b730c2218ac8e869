//! Crash-loop backoff for a turn whose process keeps dying. These rules are pure.
//!
//! A crash interrupts every running turn, and nothing says which of them caused it. So each time
//! that a turn is interrupted again, it waits longer before it resumes, and resumes alongside fewer
//! other such turns, until it runs alone. A resumed turn is on probation: if it runs for
//! [`PROBATION`], its count of consecutive crashes is reset. If it never does, it is failed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::defaults::is_default;

/// How long a resumed attempt must run before it is no longer suspected of causing the crash.
pub(crate) const PROBATION: Duration = Duration::from_secs(5);
/// The slots that turns on probation share. A turn that takes them all keeps the others waiting.
pub(crate) const PROBATION_SLOTS: u32 = 256;
const MAX_IN_A_ROW: u32 = 6;
/// The limit for a turn that passes its probation each time, and crashes the process later.
const MAX_IN_ALL: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// How often a turn has been interrupted by a crash.
///
/// This is a stored format: only add members that have defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Crashes {
    total: u32,
    /// The crashes since an attempt last passed its probation.
    in_a_row: u32,
    /// Whether the current attempt stopped cleanly, as when its server was shut down.
    #[serde(skip_serializing_if = "is_default")]
    handed_over: bool,
}

impl Crashes {
    pub(crate) fn hand_over(&mut self) {
        self.handed_over = true;
    }

    pub(crate) fn pass_probation(&mut self) {
        self.in_a_row = 0;
    }

    pub(crate) fn is_on_probation(self) -> bool {
        self.in_a_row > 0
    }

    /// The counts for the next attempt. They rise by one, unless the current one was handed over.
    pub(crate) fn at_resume(self) -> Self {
        let crash = u32::from(!self.handed_over);
        Self { total: self.total + crash, in_a_row: self.in_a_row + crash, handed_over: false }
    }

    pub(crate) fn are_too_many(self) -> bool {
        self.in_a_row >= MAX_IN_A_ROW || self.total >= MAX_IN_ALL
    }

    /// How long the turn waits before it resumes, and how many probation slots it then takes.
    /// `None` if it resumes at once, or is about to be failed.
    pub(crate) fn backoff(self) -> Option<(Duration, u32)> {
        let level = self.in_a_row.max(self.total * MAX_IN_A_ROW / MAX_IN_ALL);
        let repeats = level.checked_sub(2).filter(|_| !self.are_too_many())?;
        Some((FIRST_PAUSE * 2_u32.pow(repeats), 16_u32.pow(repeats).min(PROBATION_SLOTS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause in milliseconds and the slots after each crash, until the turn is failed.
    fn history(between: fn(&mut Crashes)) -> Vec<(u128, u32)> {
        let mut crashes = Crashes::default();
        let resumes = std::iter::from_fn(|| {
            between(&mut crashes);
            crashes = crashes.at_resume();
            let (pause, slots) = crashes.backoff().unwrap_or_default();
            (!crashes.are_too_many()).then_some((pause.as_millis(), slots))
        });
        resumes.take(100).collect()
    }

    #[test]
    fn a_turn_that_dies_at_once_waits_longer_each_time_and_runs_alone_before_it_fails() {
        assert_eq!(history(|_| {}), [(0, 0), (250, 1), (500, 16), (1000, 256), (2000, 256)]);
    }

    #[test]
    fn a_turn_that_dies_slowly_gets_more_tries_and_fails_too() {
        let resumes = history(Crashes::pass_probation);
        assert_eq!((resumes.len(), resumes[5], resumes[18]), (19, (0, 0), (2000, 256)));
    }

    #[test]
    fn a_handover_is_not_counted_as_a_crash() {
        assert_eq!(history(Crashes::hand_over), [(0, 0); 100]);
    }
}
