//! Each message has one task, which has ended as its clients were told.

use countersign_engine::Entry;
use countersign_protocol::{TaskState, json};

use super::file::File;
use crate::paths::Path;

pub fn check(file: &File) {
    let File { world, request, .. } = file;
    let is_stored = |id: &String| file.tasks.iter().any(|task| task.head.id == *id);
    file.require(request.task_ids.iter().all(is_stored), "an acknowledged task was lost");
    file.require(file.tasks.len() <= 1, "one message opened two tasks");
    let Some(task) = file.tasks.first() else { return };
    let (head, reason) = (&task.head, task.head.status.reason().unwrap_or_default());
    file.require(head.state().is_terminal(), "it never ended");
    let Some(ending) = file.records("ending").next() else {
        return file.require(!head.state().is_terminal(), "its ending was not audited");
    };
    Path::of_ending(reason).into_iter().for_each(|path| world.reach(path, true));
    file.require(reason != "AGENT_ERROR", "the gate failed");

    let (ran, has_run) = (&ending.details["ran"], request.effects > 0);
    file.require(!(ran == "no" && has_run), "its receipt says that nothing ran, and it did");
    file.require(ran != "yes" || has_run, "its receipt says that it ran, and it did not");
    file.require(head.state() != TaskState::Completed || has_run, "it completed with no effect");
    let is_pushed = file.history.pushed.get(&head.id) == Some(&head.seq);
    file.require(is_pushed || !request.has_webhook, "its webhook did not get its last event");
    file.require(!has_rival_plans(&task.log), "two attempts at once wrote plans to it");
    check_votes(file);
    check_cancel(file, head.state());
}

fn check_votes(file: &File) {
    let is_on_record = |by: &&str| file.records("decision").any(|vote| vote.by == *by);
    file.require(file.request.counted.iter().all(is_on_record), "an acknowledged vote was lost");
    for vote in file.records("decision") {
        let was_sent = file.request.ballots.iter().any(|sent| {
            sent.by == vote.by
                && json::to_value(&sent.decision) == vote.details["decision"]
                && vote.details["digest"] == *sent.digest
        });
        file.require(was_sent, "it has a vote that nobody cast");
        file.require(vote.by != file.request.requester, "its requester's own vote counted");
    }
}

fn check_cancel(file: &File, state: TaskState) {
    let File { world, request, .. } = file;
    if request.is_canceled {
        file.require(state == TaskState::Canceled, "an acknowledged cancel was lost");
        world.reach(Path::CancelWon, true);
    }
    let is_spared = state != TaskState::Canceled || request.calls.is_empty();
    file.require(is_spared, "it was canceled, and its call was made");
    if let Some(place) = request.cancel_refused {
        let had = |kind| file.records(kind).any(|record| record.place < place);
        file.require(had("call") || had("ending"), "its cancel was refused before any intent");
        world.reach(Path::CancelRefusedAfterIntent, !had("ending"));
    }
}

/// Whether a second, different plan was published while the first still stood. A restart withdraws
/// an interrupted attempt's plan before it makes another, so only two attempts at once can do this.
fn has_rival_plans(log: &[Entry]) -> bool {
    let mut standing = None;
    log.iter().any(|entry| match entry {
        Entry::Chunk { artifact, .. } if artifact.artifact_id == "plan" => {
            let digest = artifact.metadata.get("planDigest");
            *standing.get_or_insert(digest) != digest
        }
        Entry::Status { discarded, .. } if discarded.iter().any(|id| id == "plan") => {
            standing = None;
            false
        }
        _ => false,
    })
}
