//! Each call was made once, in time, on an intent and on facts that still held.

use std::time::Duration;

use countersign_protocol::{TaskState, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::file::{Audited, File, audited};
use crate::actors::requester::CLAIM;
use crate::config::Skill;
use crate::history::{Call, Look};
use crate::machine::{TICK, wall_time};
use crate::paths::Path;

/// How long after its checks a call may begin: the five seconds that the gate promises, and the
/// grain of the true clock.
pub const LATEST_CALL: Duration = Duration::from_secs(5).saturating_add(TICK.saturating_mul(2));

/// Returns each call that has an intent, with that intent.
pub fn check<'a>(file: &File<'a>) -> Vec<(&'a Call, Audited<'a>)> {
    let File { world, request, .. } = file;
    let may_repeat = request.skill == Skill::Reviewed;
    file.require(request.calls.len() <= 1 || may_repeat, "its call was made twice");
    world.reach(Path::CallRepeatedIdempotently, request.calls.len() > 1);
    world.reach(Path::IntentWithdrawn, file.records("withdrawal").next().is_some());
    let is_completed = file.tasks.iter().any(|task| task.head.state() == TaskState::Completed);
    world.reach(Path::LostCallReconciled, is_completed && request.was_found);

    let mut intents = file.standing_intents();
    let mut made = Vec::new();
    for call in &request.calls {
        let is_its =
            |intent: &Audited| intent.place < call.place && intent.origin.process == call.by;
        let intent = intents.iter().rposition(is_its).map(|index| intents.remove(index));
        file.require(intent.is_some(), "its call was made with no intent of its own on disk");
        if let Some(intent) = intent {
            check_one(file, call, intent);
            made.push((call, intent));
        }
    }
    made
}

fn check_one(file: &File, call: &Call, intent: Audited) {
    let request = file.request;
    let is_as_asked = call.tool == request.skill.tool() && call.arguments == request.input();
    file.require(is_as_asked, "its call is not the one that was asked for");
    let mut earlier = audited(file.tables).take(intent.place).map(|(_, record)| record.kind);
    let is_frozen = earlier.try_fold(false, |is_frozen, kind| match kind {
        "freeze" | "thaw" => Some(kind == "freeze"),
        _ => Some(is_frozen),
    });
    file.require(is_frozen == Some(false), "its intent got past a freeze");

    let Some(plan) = file.plan(&intent.details["digest"]) else {
        return file.require(false, "its call has no published plan");
    };
    file.require(!plan.to_string().contains(CLAIM), "its plan holds its requester's claims");
    let expiry = Timestamp::deserialize(&plan["expiresAt"]).unwrap_or_default();
    let latest = expiry + file.world.dice.lock().worst_skew + LATEST_CALL;
    file.require(wall_time(call.at) <= latest, "its call was made after its plan had expired");
    check_facts(file, call, intent, plan);
}

/// The first reading of a fact is for the plan. A call needs a later one.
fn check_facts(file: &File, call: &Call, intent: Audited, plan: &Value) {
    let last_vote = file.records("decision").rfind(|vote| vote.place < intent.place);
    let is_its_check = |look: &&Look| {
        look.by == call.by
            && look.answered <= intent.origin.sent
            && look.place <= intent.place
            && last_vote.is_none_or(|vote| vote.place < look.place)
            && plan["facts"]["load"] == look.load
    };
    let checks: Vec<_> = file.request.looks.iter().skip(1).filter(is_its_check).collect();
    let Some(last) = checks.last() else {
        return file.require(false, "its facts had changed, or were not read again");
    };
    file.require(call.at <= last.answered + LATEST_CALL, "its call came long after its checks");
    let is_unbroken = checks.iter().any(|look| look.term == intent.term);
    file.require(is_unbroken, "its replica's lease ran out between its checks and its intent");
}

/// A target takes one change at a time: from a task's first intent to its ending.
pub fn check_locks(files: &[File]) {
    let mut holds = Vec::from_iter(files.iter().filter_map(|file| {
        let until = file.records("ending").next().map_or(usize::MAX, |ending| ending.place);
        Some((&file.request.target, file.standing_intents().first()?.place, until, file))
    }));
    holds.sort_by_key(|(target, from, ..)| (*target, *from));
    for [(one, _, until, _), (other, from, _, file)] in holds.array_windows() {
        file.require(one != other || until < from, "it began while another held its target");
    }
}
