//! The checker. It is pure: it compares what clients were told with what the stand-ins observed.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::requester::{History, Scenario};
use crate::stand_ins::{Effect, Event, Observations};

/// Of the requests that should complete, at least this share must.
const MIN_COMPLETED_SHARE: f64 = 0.75;
/// How long after its check an effect may arrive. It is the sum of the gate's five seconds, a
/// freeze of four just as the call is sent, and a margin for the read and the call to travel.
pub(crate) const MAX_EFFECT_DELAY: Duration = Duration::from_secs(12);
const MAX_LISTED: usize = 50;

pub(crate) fn violations(histories: &[History], observations: &Observations) -> Vec<String> {
    let mut found = Vec::new();
    for history in histories {
        let effects = observations.effects.get(&history.number).map_or(&[][..], Vec::as_slice);
        let pushes = history
            .task_ids
            .first()
            .and_then(|id| observations.pushes.get(id))
            .map_or(&[][..], Vec::as_slice);
        let violations = violations_of(history, effects, pushes);
        found.extend(violations.into_iter().map(|violation| {
            format!(
                "request {} ({:?}, {}): {violation}",
                history.number,
                history.scenario,
                history.task_ids.join(" and ")
            )
        }));
    }
    if found.len() > MAX_LISTED {
        let more = found.split_off(MAX_LISTED).len();
        found.push(format!("and {more} more"));
    }
    let known: BTreeSet<_> = histories.iter().flat_map(|history| &history.task_ids).collect();
    if let Some(stray) = observations.pushes.keys().find(|id| !known.contains(id)) {
        found.push(format!("task {stray} exists, and no send was answered with it"));
    }
    let should_complete: Vec<_> = histories
        .iter()
        .filter(|history| matches!(history.scenario, Scenario::Allowed | Scenario::Approve))
        .collect();
    let completed = should_complete
        .iter()
        .filter(|history| history.ending.as_ref().is_some_and(|ending| ending.state == "COMPLETED"))
        .count();
    if completed == 0 || (completed as f64) < MIN_COMPLETED_SHARE * should_complete.len() as f64 {
        found.push(format!(
            "only {completed} of the {} requests that should complete did",
            should_complete.len()
        ));
    }
    found
}

fn violations_of(history: &History, effects: &[Effect], pushes: &[Event]) -> Vec<&'static str> {
    let is_approved = |effect: &Effect| {
        history.scenario == Scenario::Allowed
            || history.approved_at.is_some_and(|approved_at| approved_at < effect.at)
    };
    let is_gapless =
        |stream: &Vec<(u64, Event)>| stream.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1);
    let resumes = history
        .streams
        .iter()
        .filter(|stream| !stream.is_empty())
        .try_fold(1, |last, stream| (stream[0].0 == last).then(|| stream[stream.len() - 1].0));
    // A webhook gets every event, so its nth event must be the stream's event with id n.
    let agrees = |(id, event): &(u64, Event)| {
        pushes.get((*id as usize).wrapping_sub(1)).is_none_or(|pushed| pushed == event)
    };
    let mut checks = vec![
        (history.task_ids.is_empty(), "it was never acknowledged"),
        (
            history.task_ids.iter().any(|id| *id != history.task_ids[0]),
            "one message opened two tasks",
        ),
        (history.is_lost, "an acknowledged task was lost"),
        (effects.len() > 1, "its effect happened twice"),
        (!effects.iter().all(is_approved), "its effect happened without approval"),
        (
            effects.iter().any(|effect| effect.since_check > MAX_EFFECT_DELAY),
            "its effect came long after its checks",
        ),
        (
            resumes.is_none() || !history.streams.iter().all(is_gapless),
            "its stream has a gap, or is out of order",
        ),
        (
            !history.streams.iter().flat_map(|stream| stream.iter().skip(1)).all(agrees),
            "its stream and its webhook got different events",
        ),
        (has_rival_plans(pushes), "two attempts at once wrote plans to it"),
    ];
    match &history.ending {
        None => checks.push((!history.is_lost && !history.task_ids.is_empty(), "it never ended")),
        Some(ending) => checks.extend([
            (
                !history
                    .votes
                    .iter()
                    .all(|acknowledged| ending.voters.iter().any(|voter| voter == acknowledged)),
                "an acknowledged vote was lost",
            ),
            (history.canceled && ending.state != "CANCELED", "an acknowledged cancel was lost"),
            (
                history.scenario != Scenario::Allowed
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
                pushes.last().and_then(|push| push.state.as_ref()) != Some(&ending.state),
                "its webhook did not end with its final state",
            ),
        ]),
    }
    checks
        .into_iter()
        .filter_map(|(is_violated, violation)| is_violated.then_some(violation))
        .collect()
}

/// Whether a second, different plan was published while the first still stood. A restart withdraws
/// an interrupted attempt's plan before it makes another, so only two attempts at once can do this.
fn has_rival_plans(events: &[Event]) -> bool {
    let mut current_plan = None;
    events.iter().any(|event| {
        current_plan.take_if(|_| event.withdraws_plan);
        event.plan.as_ref().is_some_and(|plan| *current_plan.get_or_insert(plan) != plan)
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
            (|history, _, _| history.task_ids.push("b".into()), "two tasks"),
            (|_, effects, _| effects.push(effects[0]), "twice"),
            (|_, effects, _| effects[0].since_check = Duration::from_secs(30), "long after"),
            (|history, _, _| history.approved_at = None, "without approval"),
            (|history, _, _| drop(history.streams[0].remove(1)), "gap"),
            (|history, _, _| history.streams.push(history.streams[0].clone()), "gap"),
            (|history, _, _| history.votes.push("third"), "vote was lost"),
            (|history, _, _| history.canceled = true, "cancel was lost"),
            (|history, _, _| history.ending = None, "never ended"),
            (|_, _, pushes| drop(pushes.pop()), "final state"),
        ];
        for (damage, expected) in cases {
            let mut pushes = ["SUBMITTED", "WORKING", "COMPLETED"]
                .map(|state| Event {
                    digest: state.into(),
                    state: Some(state.into()),
                    ..Event::default()
                })
                .to_vec();
            let ending = Ending {
                state: "COMPLETED".into(),
                ran: "yes".into(),
                voters: vec!["first".into(), "second".into()],
                ..Ending::default()
            };
            let mut history = History {
                scenario: Scenario::Approve,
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
            let found = violations_of(&history, &effects, &pushes).join("; ");
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{expected}: {found}"
            );
        }
    }

    #[test]
    fn a_run_in_which_nothing_completes_does_not_pass() {
        assert_eq!(
            violations(&[], &Observations::default()),
            ["only 0 of the 0 requests that should complete did"]
        );
    }
}
