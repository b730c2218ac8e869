//! Those whom the gate calls on: the supervisor, and the receiver of requesters' webhooks.

use std::time::Duration;

use async_trait::async_trait;
use countersign_gate::approvals::outbox::Follower;
use countersign_gate::approvals::{Approvals, Ballot, Decision, Refusal};
use countersign_protocol::Timestamp;
use countersign_server::{Courier, Push};
use serde_json::Value;

use crate::config::SUPERVISOR;
use crate::dice::Kind;
use crate::history::SentBallot;
use crate::paths::Path;
use crate::trace::About;
use crate::wire::{Wait, Wire};

const ASK_AGAIN: Duration = Duration::from_millis(300);

/// Stands in for `notify`'s follower and the agent behind it, which talk over HTTP.
pub struct Supervisor(pub Wire);

#[async_trait]
impl Follower for Supervisor {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        _: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        use Decision::*;
        let pending = approvals.pending_review(SUPERVISOR, task_id).await;
        let Some(pending) = pending.map_err(|error| error.to_string())? else { return Ok(None) };
        let question = approvals.review_question(&pending).await;
        let question = question.map_err(|error| error.to_string())?;
        let number = question["plan"]["input"]["request"].as_u64().ok_or("it names no request")?;
        let (world, digest) = (self.0.world.clone(), pending.digest().to_owned());
        let decide = move || {
            let decision =
                world.pick(&[Approve, Approve, Approve, Approve, Escalate, Escalate, Deny]);
            let sent = SentBallot { by: SUPERVISOR, decision, digest: digest.clone(), grant: None };
            world.history.lock().requests[number as usize].ballots.push(sent);
            Ballot::new(decision, digest, Some("It has been reviewed".into()))
        };
        let wait = Wait::new(Kind::Question, "a review", About::Task(task_id.into()));
        let Some(ballot) = self.0.carry(wait, decide).await else {
            return Ok(Some(Timestamp::now() + ASK_AGAIN));
        };
        match approvals.decide_as_supervisor(SUPERVISOR, task_id, &ballot).await {
            Err(Refusal::Protocol(error)) => Err(error.to_string()),
            _ => Ok(None),
        }
    }
}

/// Takes a push in place of its signed HTTP request.
pub struct Receiver(pub Wire);

#[async_trait]
impl Courier for Receiver {
    async fn deliver(&self, push: Push<'_>) -> Result<(), String> {
        let (world, task_id, seq, body) =
            (self.0.world.clone(), push.head.id.clone(), push.seq, push.body);
        let wait = Wait::new(Kind::Push, "a push", About::Task(task_id.clone()));
        let receive = move || {
            // The first is the whole task.
            world.require_stored(&task_id, seq, Some(&*body).filter(|_| seq > 1));
            let mut history = world.history.lock();
            let last = history.pushed.entry(task_id.clone()).or_default();
            world.require(seq <= *last + 1, &About::Task(task_id), "its webhook missed an event");
            world.reach(Path::PushRepeated, seq <= *last);
            *last = seq.max(*last);
        };
        self.0.carry(wait, receive).await.ok_or_else(|| "it did not answer".into())
    }
}
