//! Puts each commit in the trace, and checks what must hold of one at the moment that it lands.

use countersign_engine::Entry;
use countersign_engine::store::{StoreError, TaskWrite};
use countersign_protocol::TaskState::{self, *};

use crate::history::ProcessId;
use crate::paths::Path;
use crate::tables::{Tables, TaskRow};
use crate::trace::About;
use crate::world::World;

fn kinds(write: &TaskWrite) -> impl Iterator<Item = &str> {
    write.audit.iter().filter_map(|record| record["kind"].as_str())
}

/// Whether it has an intent, or withdraws one.
pub fn is_crucial(write: &TaskWrite) -> bool {
    kinds(write).any(|kind| kind == "call" || kind == "withdrawal")
}

pub fn refused(world: &World, write: &TaskWrite, by: ProcessId, why: &StoreError) {
    let version = write.head.version;
    let about = About::Task(write.head.id.clone());
    world.note(about, format_args!("process {by} is refused version {version}: {why}"));
    match why {
        StoreError::HeadChanged => world.reach(Path::WriteLostRace, true),
        StoreError::LeaseLapsed => world.reach(Path::WriteFencedByLease, true),
        StoreError::DuplicateMessage => world.reach(Path::MessageRacedItself, true),
        _ => world.reach(Path::IntentLostRace, is_crucial(write)),
    }
}

/// `tables` are as they were before the write.
pub fn landing(world: &World, tables: &Tables, write: &TaskWrite, by: ProcessId) {
    let (head, none) = (&write.head, TaskRow::default());
    let (about, before) =
        (About::Task(head.id.clone()), tables.tasks.get(&head.id).unwrap_or(&none));
    let (version, epoch, state) = (head.version, head.epoch, head.state());
    let (reason, audit) = (head.status.reason().unwrap_or_default(), Vec::from_iter(kinds(write)));
    world.note(
        about.clone(),
        format_args!(
            "process {by} stores version {version}, epoch {epoch}: {state} {reason} {audit:?}"
        ),
    );
    let is_anothers = before.runner.is_some_and(|runner| runner != by);
    let was_running = before.head.run.is_some();
    world.reach(Path::TurnTakenOver, was_running && is_anothers && epoch > before.head.epoch);

    let is_back = was_running && state == AuthRequired && before.log.iter().any(is_waiting);
    world.reach(Path::WaitedAgainAfterApproval, is_back);

    let require = |holds, violation| world.require(holds, &about, violation);
    let length = before.log.len() + write.entries.len();
    require(
        head.seq == length as u64 && !write.replaces_log,
        "its log has a gap, or was rewritten",
    );
    let mut states = write.entries.iter().filter_map(|entry| match entry {
        Entry::Status { status, .. } => Some(status.state),
        Entry::Chunk { .. } => None,
    });
    let last = states.try_fold(before.head.state(), |from, to| may_follow(from, to).then_some(to));
    require(last == Some(state), "it made a transition that no task may make");
    // From outside its turn, a running task can only be canceled, resumed or given up on.
    let is_by_turn = was_running
        && epoch == before.head.epoch
        && (!write.entries.is_empty() || head.effects != before.head.effects)
        && !matches!(reason, "CANCELED" | "CRASH_LOOP");
    require(!(is_by_turn && is_anothers), "an attempt wrote to a turn that another had taken over");
    let has_lease = tables.has_lease(by, world.now());
    require(has_lease || !audit.contains(&"call"), "its intent was stored without a lease");
}

fn is_waiting(entry: &Entry) -> bool {
    matches!(entry, Entry::Status { status, .. } if status.state == AuthRequired)
}

fn may_follow(from: TaskState, to: TaskState) -> bool {
    match from {
        Unspecified => to == Submitted,
        Submitted => to == Working,
        Working => to != Submitted,
        AuthRequired | InputRequired => to == from || matches!(to, Working | Failed | Canceled),
        _ => false,
    }
}
