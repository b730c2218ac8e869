//! Each call had the votes or the grant that its replica's rules asked for.

use std::collections::BTreeSet;

use countersign_protocol::Timestamp;
use serde::Deserialize;

use super::calls::LATEST_CALL;
use super::file::{Audited, File, audited};
use crate::config::{APPROVERS, GRANT_LIFE, Need, Rules, SUPERVISOR};
use crate::history::Call;
use crate::machine::wall_time;
use crate::paths::Path;

/// `files` are those of all requests, among which is the one whose votes made any grant.
pub fn check(file: &File, files: &[File], call: &Call, intent: Audited) {
    let earliest_ruling = call.at.saturating_sub(LATEST_CALL);
    let in_force = file.history.rules_between(call.by, earliest_ruling, intent.origin.sent);
    let is_allowed = |rules: Rules| {
        let approvers = voters(file, intent, "approve");
        let may_approve = |name: &&&str| APPROVERS.contains(name) && rules.has_rights(name);
        let people = approvers.iter().filter(may_approve).count();
        let (has_what_it_needs, path) = match rules.need(file.request.skill) {
            Need::Nothing => (true, None),
            Need::Impossible => (false, None),
            Need::People(needed) => (people >= needed, Some(Path::CallApprovedByPeople)),
            Need::PersonOrGrant if people > 0 => (true, None),
            Need::PersonOrGrant => {
                (has_grant(file, files, call, intent, rules), Some(Path::CallServedByGrant))
            }
            Need::Supervisor if approvers.contains(SUPERVISOR) => {
                (true, Some(Path::CallApprovedBySupervisor))
            }
            Need::Supervisor => {
                let has_escalated = voters(file, intent, "escalate").contains(SUPERVISOR);
                (has_escalated && people > 0, Some(Path::CallApprovedAfterEscalation))
            }
        };
        path.into_iter().for_each(|path| file.world.reach(path, has_what_it_needs));
        has_what_it_needs && rules.has_rights(file.request.requester)
    };
    let is_approved = in_force.into_iter().any(is_allowed);
    file.require(is_approved, "its call had no valid approval or grant when it began");
    file.require(voters(file, intent, "deny").is_empty(), "its call was made after a denial");
}

/// Who had given this decision on the intent's plan before the intent.
fn voters<'a>(file: &File<'a>, intent: Audited, decision: &str) -> BTreeSet<&'a str> {
    let is_such = |vote: &Audited| {
        vote.place < intent.place
            && vote.details["decision"] == decision
            && vote.details["digest"] == intent.details["digest"]
    };
    file.records("decision").filter(is_such).map(|vote| vote.by).collect()
}

fn has_grant(file: &File, files: &[File], call: &Call, intent: Audited, rules: Rules) -> bool {
    let id = &intent.details["grant"]["id"];
    let mut grants =
        files.iter().flat_map(|giver| giver.records("grant").map(move |made| (giver, made)));
    let Some((giver, grant)) = grants.find(|(_, grant)| grant.details["id"] == *id) else {
        return false;
    };
    let (ours, theirs) = (file.request, giver.request);
    let is_granter = |vote: Audited| {
        vote.place < grant.place && !vote.details["grant"].is_null() && rules.has_rights(vote.by)
    };
    let has_ended = audited(file.tables)
        .take(intent.place)
        .any(|(_, record)| record.kind == "revocation" && record.details["grant"]["id"] == *id);
    let revoked_at = id.as_str().and_then(|id| file.history.revoked.get(id));
    let time = |member: &str| Timestamp::deserialize(&grant.details[member]).unwrap_or_default();
    let until = time("until").min(time("since") + GRANT_LIFE);
    (ours.requester, ours.skill, &ours.target) == (theirs.requester, theirs.skill, &theirs.target)
        && grant.place < intent.place
        && giver.records("decision").any(is_granter)
        && !has_ended
        && revoked_at.is_none_or(|place| intent.place < *place)
        && wall_time(call.at) <= until + file.world.dice.lock().worst_skew + LATEST_CALL
}
