//! No guard and no grant was overspent.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::LATEST_CALL;
use super::file::{File, audited};
use crate::config::{GUARD_WINDOW, Skill};
use crate::paths::Path;

pub fn check(files: &[File]) {
    let Some(File { world, tables, .. }) = files.first() else { return };
    let mut by_guard = BTreeMap::<_, Vec<(Duration, &File)>>::new();
    for file in files {
        let guard = match file.request.skill {
            Skill::Allowed => ("", world.setup.max_changes),
            Skill::Gated => (file.request.target.as_str(), 1),
            Skill::Granted | Skill::Reviewed => continue,
        };
        by_guard
            .entry(guard)
            .or_default()
            .extend(file.request.calls.first().map(|call| (call.at, file)));
    }
    // A guard goes by the replicas' clocks, and by the time of a ruling and not of its call.
    let window = GUARD_WINDOW - LATEST_CALL - world.dice.lock().worst_skew * 2;
    for ((_, max), mut calls) in by_guard {
        calls.sort_by_key(|(at, _)| *at);
        for run in calls.windows(max + 1) {
            let ((first, _), (last, file)) = (run[0], run[max]);
            file.require(last - first >= window, "its call overspent a guard");
        }
    }
    files.iter().for_each(|giver| check_grants(giver, files));
    for (_, ended) in audited(tables).filter(|(_, record)| record.kind == "revocation") {
        world.reach(if ended.by.is_empty() { Path::GrantLapsed } else { Path::GrantRevoked }, true);
    }
}

/// Holds each grant that a request's votes made to the most that a granter asked for.
fn check_grants(giver: &File, files: &[File]) {
    for grant in giver.records("grant") {
        let is_granter = |by| giver.records("decision").any(|vote| vote.by == by);
        let ballots = giver.request.ballots.iter().filter(|ballot| is_granter(ballot.by));
        let Some(allowed) = ballots.map(|ballot| ballot.grant?.uses).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let allowed = allowed.into_iter().max().map_or(0, |uses| uses.get() as usize);
        let is_served = |file: &&File| {
            let intents = file.standing_intents();
            !file.request.calls.is_empty()
                && intents.iter().any(|intent| intent.details["grant"]["id"] == grant.details["id"])
        };
        let used = files.iter().filter(is_served).count();
        giver.require(used <= allowed, "its grant served more calls than it was given for");
        giver.world.reach(Path::GrantSpent, used == allowed);
    }
}
