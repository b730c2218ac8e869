//! Approvers, who vote on what waits, and revoke grants.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use countersign_gate::approvals::{Ballot, Channel, Decision, GrantTerms, Refusal};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::front::{Front, authenticate};
use crate::config::{APPROVERS, Skill};
use crate::history::SentBallot;
use crate::process::Process;
use crate::trace::About;

/// Each approver votes in their own time, or never.
pub async fn decide(front: &Front, number: usize, task_id: &str, digest: String) {
    let world = front.world();
    let skill = world.history.lock().requests[number].skill;
    let slowest = Duration::from_secs(if world.one_in(10) { 30 } else { 4 });
    let take_part = async |by| {
        if world.one_in(3) {
            return;
        }
        sleep(world.length(slowest)).await;
        let decision = if world.one_in(25) { Decision::Deny } else { Decision::Approve };
        let gives_grant = skill == Skill::Granted && decision == Decision::Approve;
        let uses = NonZeroU32::new(world.pick(&[0, 1, 3]));
        let grant = Some(GrantTerms { uses, ..GrantTerms::default() }).filter(|_| gives_grant);
        vote(front, number, task_id, SentBallot { by, decision, digest: digest.clone(), grant })
            .await;
    };
    join_all(APPROVERS.map(take_part)).await;
}

/// Every approver approves at once.
pub async fn all_approve(front: &Front, number: usize, task_id: &str, digest: String) {
    let ballot =
        |by| SentBallot { by, decision: Decision::Approve, digest: digest.clone(), grant: None };
    join_all(APPROVERS.map(|by| vote(front, number, task_id, ballot(by)))).await;
}

async fn vote(front: &Front, number: usize, task_id: &str, ballot: SentBallot) {
    let (world, about) = (front.world(), About::Request(number));
    let SentBallot { by, decision, grant, .. } = ballot;
    let (task_id, digest) = (task_id.to_owned(), ballot.digest.clone());
    world.history.lock().requests[number].ballots.push(ballot);
    let cast = move |process: Arc<Process>| {
        let (task_id, ballot) =
            (task_id.clone(), Ballot { grant, ..Ballot::new(decision, &*digest, None) });
        async move {
            let approver = authenticate(&process, by).await.ok()?;
            answer(process.approvals.decide(&approver, Channel::Api, &task_id, &ballot).await)
        }
    };
    let counted = front.insist("a vote", about.clone(), cast).await;
    let result = counted.as_ref().map_or_else(|refusal| *refusal, |_| "counted");
    world.note(about, format_args!("{by} votes {decision:?}: {result}"));
    world.history.lock().requests[number].counted.extend(counted.is_ok().then_some(by));
}

/// Revokes one of the grants that an approver is shown, if there is any.
pub async fn revoke(front: Front) {
    let (world, by) = (front.world(), front.world().pick(&APPROVERS));
    let list = move |process: Arc<Process>| async move {
        answer(process.approvals.grants(&authenticate(&process, by).await.ok()?).await)
    };
    let listed = front.insist("a list of grants", About::Upkeep, list).await;
    let grants = listed.map(|listed| listed.grants).unwrap_or_default();
    let Some(grant) = world.dice.lock().rng.choice(grants) else { return };
    let id = grant.citation.id.clone();
    let end = move |process: Arc<Process>| {
        let id = id.clone();
        async move {
            answer(process.approvals.revoke(&authenticate(&process, by).await.ok()?, &id).await)
        }
    };
    if front.insist("a revocation", About::Upkeep, end).await.is_ok() {
        let (id, place) = (grant.citation.id, world.place());
        world.note(About::Everything, format_args!("{by} has revoked the grant {id}"));
        world.history.lock().revoked.entry(id).or_insert(place);
    }
}

/// A result or a refusal's code. `None` if the gate says to try again.
fn answer<T>(result: Result<T, Refusal>) -> Option<Result<T, &'static str>> {
    match result.map_err(|refusal| refusal.code()) {
        Err((500.., _)) => None,
        answered => Some(answered.map_err(|(_, code)| code)),
    }
}
