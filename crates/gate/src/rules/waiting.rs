//! What a request that waits needs by now. Its last ruling may be out of date: the policy may have
//! been reloaded or may read the time, and a freeze, a guard's hold or a grant may have ended.

use std::time::Duration;

use countersign_protocol::Timestamp;

use super::case::Case;
use super::guards::Usage;
use super::quorum::Quorum;
use super::rulebook::Rulebook;
use super::ruling::{ask_policy, cache_key, cache_seats, fill_seats, with_question};
use super::seats::Seats;
use crate::model::Plan;

/// Marks the case's cached seats as checked against these rules, if they still hold. False if they
/// may not: then load the plan, and call [`recompute_seats`].
pub(crate) fn revalidate_seats(rules: &Rulebook, case: &mut Case) -> bool {
    let still_hold = !rests_on_time(rules, case) && case.cached_seats.key == cache_key(rules, case);
    if still_hold {
        case.cached_seats.rulebook_version.clone_from(&rules.version);
    }
    still_hold
}

/// Asks the policy again for a waiting plan's seats. `exact` is unset if the plan cannot be opened.
pub(crate) fn recompute_seats(
    rules: &Rulebook,
    case: &mut Case,
    exact: Option<&Plan>,
    now: Timestamp,
) {
    let answer = exact.and_then(|exact| ask_policy(rules, case, exact, now).ok());
    cache_seats(rules, case, answer.as_ref());
    case.cached_seats.is_timeless = exact.filter(|_| rules.reads_time()).is_some_and(|exact| {
        let policy = rules.policy.as_deref();
        with_question(rules, case, exact, now, |asked| asked.depends_on_time(policy)) == Ok(false)
    });
}

fn rests_on_time(rules: &Rulebook, case: &Case) -> bool {
    rules.reads_time() && !case.cached_seats.is_timeless
}

/// Brings a case's holds and its grant up to date, once its cached seats are.
///
/// A freeze or a guard that would reject the plan changes nothing. It ends the request only if that
/// is approved while it stands.
pub(crate) fn refresh_holds(rules: &Rulebook, case: &mut Case, usage: &Usage, now: Timestamp) {
    if let (Ok(holds), Some(seats)) = (usage.holds(now), case.cached_seats.seats.clone()) {
        case.holds = holds;
        fill_seats(rules, case, seats, usage, now);
    }
}

/// What [`refresh_holds`] and [`recompute_seats`] have found for one plan.
pub(crate) struct Refreshed(Case);

impl Refreshed {
    pub fn new(case: Case) -> Self {
        Self(case)
    }

    /// Puts it in the case as that is stored. Returns whether the case now needs other seats for
    /// any cause but a reload, after which a request waits for its next vote.
    ///
    /// If the case has a newer plan by now, it keeps that plan's seats, which are newer too.
    pub fn put_in(&self, case: &mut Case) -> bool {
        let Self(fresh) = self;
        if case.digest != fresh.digest {
            return false;
        }
        let held = |case: &Case| Vec::from_iter(case.holds.iter().map(|hold| hold.seats.clone()));
        let (before, after) = (&case.cached_seats, &fresh.cached_seats);
        let has_changed = held(case) != held(fresh)
            || case.grant.is_some() != fresh.grant.is_some()
            || before.key == after.key
                && (&before.seats, &before.refused_by) != (&after.seats, &after.refused_by);
        case.cached_seats.clone_from(after);
        case.holds.clone_from(&fresh.holds);
        case.grant.clone_from(&fresh.grant);
        case.grounds.add_groups(fresh.grounds.groups.iter().map(String::as_str));
        has_changed
    }
}

/// The seats that a refreshed case must still wait for: none if it can go on. `None` if it cannot
/// go on whatever the votes, since the policy refuses it for now.
pub(crate) fn still_open(rules: &Rulebook, case: &Case) -> Option<Seats> {
    let cached = &case.cached_seats;
    let seats = cached.seats.clone().filter(|_| cached.refused_by.is_none())?;
    Some(Quorum::new(&rules.roster, case, seats).open)
}

/// Whether time alone can change what a waiting case needs.
pub(crate) fn changes_with_time(rules: &Rulebook, case: &Case) -> bool {
    rests_on_time(rules, case) || !case.holds.is_empty()
}

/// When that may next happen, other than by a freeze's start or end. A policy that reads the time
/// is asked at each full minute.
pub(crate) fn next_change(
    rules: &Rulebook,
    case: &Case,
    usage: &Usage,
    now: Timestamp,
) -> Option<Timestamp> {
    const MINUTE: Duration = Duration::from_secs(60);
    let this_minute = now.as_millis() - now.as_millis().rem_euclid(MINUTE.as_millis() as i64);
    let next_minute =
        rests_on_time(rules, case).then(|| Timestamp::from_millis(this_minute) + MINUTE);
    let release = usage.next_release(now).filter(|_| !case.holds.is_empty());
    let grant_ends = case.grant.as_ref().map(|grant| grant.until).filter(|until| *until > now);
    [next_minute, release, grant_ends].into_iter().flatten().min()
}
