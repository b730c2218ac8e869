use std::time::Duration;

use countersign_protocol::{Artifact, ErrorKind, Message, TaskState, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::store::TaskWrite;
use crate::{Effect, Head, Outcome, Received, Wake};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

fn received(text: &str) -> Received {
    Received { message: Message::from(text), ..Received::default() }
}

fn receive(text: &str) -> Command {
    Command::Receive { received: Box::new(received(text)), max_messages: 4, max_bytes: 1000 }
}

fn signal() -> Command {
    Command::Signal { signal: json!("yes"), saved: None }
}

fn intent() -> TurnCommand {
    TurnCommand::Intent { name: "pay".into(), saved: None }
}

fn finish(outcome: Outcome) -> TurnCommand {
    TurnCommand::Finish(Box::new(outcome))
}

fn chunk(text: &str) -> TurnCommand {
    TurnCommand::Chunk { artifact: Artifact::from(text), append: true, last: false }
}

/// A running task whose deadline is at second 100 and whose budget is 10.
fn running() -> TaskWrite {
    let mut head = Head { id: "t".into(), context_id: "c".into(), ..Head::default() };
    head.terms = head.terms.with_deadline(at(100)).with_budget(10);
    open(head, received("go"), at(0))
}

fn waiting() -> TaskWrite {
    let mut task = running();
    apply_from_turn(
        &mut task,
        1,
        &finish(Outcome::need_auth("approve", 7).expires_in(Duration::from_secs(30))),
        at(0),
    );
    task
}

#[test]
fn a_message_to_a_task_that_waits_for_authorization_wakes_nothing() {
    let mut task = waiting();
    apply(&mut task, &receive("I approve"), at(1)).unwrap();
    assert_eq!(
        (task.head.state(), task.head.epoch, &task.head.saved),
        (TaskState::AuthRequired, 1, &json!(7))
    );
    assert_eq!(task.head.timer(), Some(at(30)));
    let history: Vec<_> =
        task.head.fold(task.entries.clone()).history.iter().map(Message::text).collect();
    assert_eq!(history, ["go", "approve", "I approve"]);
}

#[test]
fn a_signal_loses_to_a_timer_that_is_due_but_has_not_fired() {
    let mut task = waiting();
    assert!(apply(&mut task, &signal(), at(30)).is_err());
    apply(&mut task, &Command::Tick, at(30)).unwrap();
    assert_eq!(task.head.run.unwrap().wake, Wake::Expired);
}

#[test]
fn cancel_is_refused_from_the_intent_until_the_turn_ends() {
    let mut task = running();
    apply_from_turn(&mut task, 1, &intent(), at(1));
    apply(&mut task, &Command::Resume { epoch: 1 }, at(2)).unwrap();
    assert_eq!(
        apply(&mut task, &Command::Cancel, at(2)).unwrap_err().kind(),
        ErrorKind::TaskNotCancelable
    );
    apply_from_turn(&mut task, 2, &finish(Outcome::need_input("more?", ())), at(3));
    apply(&mut task, &Command::Cancel, at(4)).unwrap();
    assert_eq!(task.head.state(), TaskState::Canceled);
}

#[test]
fn no_intent_is_taken_after_a_cancel_or_a_passed_deadline() {
    let mut canceled = running();
    apply(&mut canceled, &Command::Cancel, at(1)).unwrap();
    assert!(apply_from_turn(&mut canceled, 1, &intent(), at(1)).is_none());

    let mut late = running();
    assert!(apply_from_turn(&mut late, 1, &intent(), at(100)).is_none());
    assert_eq!(late.head.status.reason(), Some("DEADLINE_EXCEEDED"));
}

#[test]
fn the_deadline_waits_for_a_turn_that_has_begun_an_effect() {
    let mut task = running();
    apply_from_turn(&mut task, 1, &intent(), at(1));
    assert_eq!(task.head.timer(), None);
    apply_from_turn(&mut task, 1, &finish(Outcome::done()), at(500));
    assert_eq!(task.head.state(), TaskState::Completed);
}

#[test]
fn a_resumed_turn_finds_its_intent_loses_its_artifacts_and_fences_off_the_old_attempt() {
    let mut task = running();
    apply_from_turn(&mut task, 1, &chunk("half"), at(1));
    apply_from_turn(&mut task, 1, &intent(), at(1));
    apply(&mut task, &Command::Resume { epoch: 1 }, at(2)).unwrap();
    assert!(apply_from_turn(&mut task, 1, &chunk("zombie"), at(3)).is_none());
    assert!(matches!(
        apply_from_turn(&mut task, 2, &intent(), at(3)),
        Some(Ack::EffectExists(Effect::Started))
    ));
    assert_eq!(task.head.fold(task.entries.clone()).artifacts, []);
}

#[test]
fn spending_the_whole_budget_is_allowed_and_one_more_is_not() {
    let mut task = running();
    assert!(apply_from_turn(&mut task, 1, &TurnCommand::Cost(10), at(1)).is_some());
    assert!(apply_from_turn(&mut task, 1, &TurnCommand::Cost(1), at(1)).is_none());
    assert_eq!(task.head.status.reason(), Some("BUDGET_EXCEEDED"));
}

#[derive(Clone, Debug)]
enum Step {
    Outside(Command),
    /// A command from the latest attempt, or if `stale` from the one before it.
    Turn {
        stale: bool,
        command: TurnCommand,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let commands =
        [receive("more"), Command::Cancel, signal(), Command::Tick, Command::Resume { epoch: 1 }];
    let turn_commands = [
        TurnCommand::Progress("working".into()),
        chunk("x"),
        TurnCommand::Cost(4),
        intent(),
        TurnCommand::EffectResult { name: "read".into(), value: json!(1) },
        finish(Outcome::need_input("what?", 1)),
        finish(Outcome::need_auth("may I?", 2).expires_in(Duration::from_secs(10))),
        finish(Outcome::complete("done")),
        finish(Outcome::reject("no")),
    ];
    prop_oneof![
        prop::sample::select(commands.to_vec()).prop_map(Step::Outside),
        (prop::bool::weighted(0.2), prop::sample::select(turn_commands.to_vec()))
            .prop_map(|(stale, command)| Step::Turn { stale, command }),
    ]
}

/// Takes each step after its wait in seconds.
fn check_invariants(steps: Vec<(Step, i64)>) -> Result<(), TestCaseError> {
    let mut task = running();
    let mut now = 0;
    let mut effects_run = 0;
    for (step, wait) in steps {
        now += wait;
        let before = task.clone();
        let refused = match &step {
            Step::Outside(command) => apply(&mut task, command, at(now)).is_err(),
            Step::Turn { stale, command } => {
                let epoch = before.head.epoch - u64::from(*stale);
                let ack = apply_from_turn(&mut task, epoch, command, at(now));
                if let (TurnCommand::Intent { .. }, Some(Ack::Committed)) = (command, ack) {
                    effects_run += 1;
                }
                *stale
            }
        };
        if refused || before.head.state().is_terminal() {
            prop_assert_eq!(&task.head, &before.head);
        }
        prop_assert_eq!(task.head.seq, task.entries.len() as u64);
        prop_assert_eq!(task.head.run.is_some(), task.head.state() == TaskState::Working);
        prop_assert_eq!(&task.head.fold(task.entries.clone()).status, &task.head.status);
        prop_assert!(effects_run <= 1);
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_order_of_events_keeps_the_invariants(
        steps in prop::collection::vec((step(), 0..12_i64), 0..24),
    ) {
        check_invariants(steps)?;
    }
}

#[test]
fn a_turn_can_be_canceled_again_once_all_of_its_intents_are_withdrawn() {
    let mut task = running();
    for name in ["pay", "ship"] {
        apply_from_turn(
            &mut task,
            1,
            &TurnCommand::Intent { name: name.into(), saved: None },
            at(1),
        )
        .unwrap();
    }
    let cancels = ["ship", "ship", "pay"].map(|name| {
        apply_from_turn(
            &mut task,
            1,
            &TurnCommand::Withdraw { name: name.into(), saved: None },
            at(2),
        )
        .unwrap();
        apply(&mut task, &Command::Cancel, at(2)).is_ok()
    });
    assert_eq!(cancels, [false, false, true]);
}

#[test]
fn no_transition_reads_the_clock_or_makes_an_id() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/transition")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| !path.ends_with("tests.rs")) {
        let source = std::fs::read_to_string(&path).unwrap();
        for impure in ["::now()", "new_id", "Message::new", "Message::from"] {
            assert!(!source.contains(impure), "{} has {impure}", path.display());
        }
    }
}
