//! The checker. It is pure: it compares what clients were told with what the world saw.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::requester::{History, Script};
use crate::world::{Effect, Event, Seen};

/// Of the requests that should complete, at least this share must.
const LEAST_SUCCESS: f64 = 0.75;
/// How long after its check an effect may arrive: the gate's five seconds, a freeze of four that
/// falls as the call leaves, and a margin for the read's and the call's way.
pub(crate) const LATEST_EFFECT: Duration = Duration::from_secs(12);
const MAX_LISTED: usize = 50;

pub(crate) fn violations(histories: &[History], seen: &Seen) -> Vec<String> {
    let mut found = Vec::new();
    for history in histories {
        let effects = seen.effects.get(&history.number).map_or(&[][..], Vec::as_slice);
        let pushes = history
            .task_ids
            .first()
            .and_then(|id| seen.pushes.get(id))
            .map_or(&[][..], Vec::as_slice);
        let faults = faults_of(history, effects, pushes);
        found.extend(faults.into_iter().map(|it| {
            format!(
                "request {} ({:?}, {}): {it}",
                history.number,
                history.script,
                history.task_ids.join(" and ")
            )
        }));
    }
    if found.len() > MAX_LISTED {
        let more = found.split_off(MAX_LISTED).len();
        found.push(format!("and {more} more"));
    }
    let known: BTreeSet<_> = histories.iter().flat_map(|it| &it.task_ids).collect();
    if let Some(stray) = seen.pushes.keys().find(|id| !known.contains(id)) {
        found.push(format!("task {stray} exists, and no send was answered with it"));
    }
    let meant: Vec<_> = histories
        .iter()
        .filter(|it| matches!(it.script, Script::Allowed | Script::Approve))
        .collect();
    let completed = meant
        .iter()
        .filter(|it| it.ending.as_ref().is_some_and(|it| it.state == "COMPLETED"))
        .count();
    if completed == 0 || (completed as f64) < LEAST_SUCCESS * meant.len() as f64 {
        found.push(format!(
            "only {completed} of the {} requests that should complete did",
            meant.len()
        ));
    }
    found
}

fn faults_of(history: &History, effects: &[Effect], pushes: &[Event]) -> Vec<&'static str> {
    let is_approved = |effect: &Effect| {
        history.script == Script::Allowed || history.approved_at.is_some_and(|it| it < effect.at)
    };
    let is_gapless =
        |stream: &Vec<(u64, Event)>| stream.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1);
    let resumes = history
        .streams
        .iter()
        .filter(|it| !it.is_empty())
        .try_fold(1, |last, stream| (stream[0].0 == last).then(|| stream[stream.len() - 1].0));
    // A webhook gets every event, so its nth is the one that streams number n.
    let agrees = |(id, event): &(u64, Event)| {
        pushes.get((*id as usize).wrapping_sub(1)).is_none_or(|it| it == event)
    };
    let mut checks = vec![
        (history.task_ids.is_empty(), "it was never acknowledged"),
        (
            history.task_ids.iter().any(|it| *it != history.task_ids[0]),
            "one message opened two tasks",
        ),
        (history.is_lost, "an acknowledged task was lost"),
        (effects.len() > 1, "its effect happened twice"),
        (!effects.iter().all(is_approved), "its effect happened without approval"),
        (
            effects.iter().any(|it| it.since_check > LATEST_EFFECT),
            "its effect came long after its checks",
        ),
        (
            resumes.is_none() || !history.streams.iter().all(is_gapless),
            "its stream has a gap, or is out of order",
        ),
        (
            !history.streams.iter().flat_map(|it| it.iter().skip(1)).all(agrees),
            "its stream and its webhook got different events",
        ),
        (has_rival_plans(pushes), "two attempts at once wrote plans to it"),
    ];
    match &history.ending {
        None => checks.push((!history.is_lost && !history.task_ids.is_empty(), "it never ended")),
        Some(ending) => checks.extend([
            (
                !history.votes.iter().all(|it| ending.voters.iter().any(|voter| voter == it)),
                "an acknowledged vote was lost",
            ),
            (history.canceled && ending.state != "CANCELED", "an acknowledged cancel was lost"),
            (
                history.script != Script::Allowed
                    && !effects.is_empty()
                    && ending.voters.len() != 2,
                "its effect happened without two votes on record",
            ),
            (
                ending.ran == "no" && !effects.is_empty(),
                "its receipt says that nothing ran, and it did",
            ),
            (ending.state == "COMPLETED" && effects.is_empty(), "it completed with no effect"),
            (matches!(&*ending.reason, "AGENT_ERROR" | "CRASH_LOOP"), "the gate failed"),
            (
                pushes.last().and_then(|it| it.state.as_ref()) != Some(&ending.state),
                "its webhook did not end with its final state",
            ),
        ]),
    }
    checks.into_iter().filter(|it| it.0).map(|it| it.1).collect()
}

/// A restart withdraws a cut-off attempt's plan before it makes another.
fn has_rival_plans(events: &[Event]) -> bool {
    let mut standing = None;
    events.iter().any(|event| {
        standing.take_if(|_| event.withdraws_plan);
        event.plan.as_ref().is_some_and(|plan| *standing.get_or_insert(plan) != plan)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::requester::Ending;

    #[test]
    fn a_sound_history_passes_and_each_kind_of_damage_to_it_is_named() {
        type Damage = fn(&mut History, &mut Vec<Effect>, &mut Vec<Event>);
        let cases: [(Damage, &str); 11] = [
            (|_, _, _| {}, ""),
            (|it, _, _| it.task_ids.push("b".into()), "two tasks"),
            (|_, effects, _| effects.push(effects[0]), "twice"),
            (|_, effects, _| effects[0].since_check = Duration::from_secs(30), "long after"),
            (|it, _, _| it.approved_at = None, "without approval"),
            (|it, _, _| drop(it.streams[0].remove(1)), "gap"),
            (|it, _, _| it.streams.push(it.streams[0].clone()), "gap"),
            (|it, _, _| it.votes.push("third"), "vote was lost"),
            (|it, _, _| it.canceled = true, "cancel was lost"),
            (|it, _, _| it.ending = None, "never ended"),
            (|_, _, pushes| drop(pushes.pop()), "final state"),
        ];
        for (damage, expected) in cases {
            let mut pushes = ["SUBMITTED", "WORKING", "COMPLETED"]
                .map(|it| Event { digest: it.into(), state: Some(it.into()), ..Event::default() })
                .to_vec();
            let ending = Ending {
                state: "COMPLETED".into(),
                ran: "yes".into(),
                voters: vec!["first".into(), "second".into()],
                ..Ending::default()
            };
            let mut history = History {
                script: Script::Approve,
                task_ids: vec!["a".into()],
                votes: vec!["first"],
                approved_at: Some(Instant::now()),
                streams: vec![(1..).zip(pushes.clone()).collect()],
                ending: Some(ending),
                ..History::default()
            };
            let at = Instant::now() + Duration::from_secs(1);
            let mut effects = vec![Effect { at, since_check: Duration::ZERO }];
            damage(&mut history, &mut effects, &mut pushes);
            let found = faults_of(&history, &effects, &pushes).join("; ");
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{expected}: {found}"
            );
        }
    }

    #[test]
    fn a_run_in_which_nothing_completes_does_not_pass() {
        assert_eq!(
            violations(&[], &Seen::default()),
            ["only 0 of the 0 requests that should complete did"]
        );
    }
}
