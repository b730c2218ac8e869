//! Where approvers see and decide requests, whichever way they come in.

use std::sync::Arc;

use countersign_engine::store::Query;
use countersign_engine::transition::{self, Command};
use countersign_engine::{Engine, Head};
use countersign_protocol::{Error, ErrorKind, TaskState, Timestamp, json};
use countersign_trust::{Caller, Identity};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{APPROVE_SCOPE, Decision, Seats, Vote, approvers, prompt};
use crate::case::{Case, Saved};
use crate::{Claims, Gate, Plan};

const PAGE: usize = 50;
const MAX_INBOX: usize = 500;
const MAX_NOTE_BYTES: usize = 2000;

/// A waiting request, in one line.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub task_id: String,
    pub skill: String,
    pub target: Option<String>,
    pub summary: String,
    pub requester: String,
    pub digest: String,
    pub waiting_for: String,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inbox {
    /// Newest first.
    pub approvals: Vec<Summary>,
    /// Whether there are older ones than these.
    pub more: bool,
}

/// A waiting request, in full.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub summary: Summary,
    pub plan: Plan,
    pub claims: Claims,
    pub votes: Vec<Vote>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ballot {
    pub decision: Decision,
    /// The digest of the plan that the approver saw.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A vote that is on disk.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub task_id: String,
    pub decision: Decision,
    /// The seats still open. Unset once the request is decided.
    pub waiting_for: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Protocol(#[from] Error),
    #[error("nobody decides their own request; to withdraw it, cancel the task")]
    OwnRequest,
    #[error("this request needs {0}, and you can fill none of those seats")]
    NoSeat(String),
    #[error("you have already approved this plan")]
    AlreadyVoted,
    #[error("that digest is not the plan's; look at the request again")]
    DigestMismatch,
    #[error("the task is {0}, not waiting for approval")]
    NotWaiting(TaskState),
    #[error("the plan has expired")]
    Expired,
}

#[derive(Clone)]
pub struct Desk {
    gate: Arc<Gate>,
    engine: Arc<Engine>,
}

impl Desk {
    pub fn new(gate: Arc<Gate>, engine: Arc<Engine>) -> Self {
        Self { gate, engine }
    }

    /// The waiting requests that this approver could decide.
    pub async fn list(&self, approver: &Caller) -> Result<Inbox, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        let state = Some(TaskState::AuthRequired);
        let mut query =
            Query { tenant: approver.tenant().into(), state, limit: PAGE, ..Query::default() };
        let (mut approvals, now) = (Vec::new(), Timestamp::now());
        while approvals.len() <= MAX_INBOX {
            let page = self.engine.store().list(query.clone()).await.map_err(Error::from)?;
            let Some(last) = page.heads.last() else { break };
            query.after = Some((last.updated(), last.id.clone()));
            for case in page.heads.iter().filter_map(|head| waiting_case(head, approver, now).ok())
            {
                let seats = self.seats(&case.plan);
                if check_standing(approver, &case.plan, &seats).is_ok() {
                    approvals.push(self.summary(&case, &seats));
                }
            }
        }
        let more = approvals.len() > MAX_INBOX;
        approvals.truncate(MAX_INBOX);
        Ok(Inbox { approvals, more })
    }

    pub async fn show(&self, approver: &Caller, task_id: &str) -> Result<Waiting, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        let case = waiting_case(&self.engine.head(task_id).await?, approver, Timestamp::now())?;
        let seats = self.seats(&case.plan);
        check_standing(approver, &case.plan, &seats)?;
        let plan = json::from_value(&self.gate.secrets.scrub(json::to_value(&case.plan)))?;
        Ok(Waiting {
            summary: self.summary(&case, &seats),
            plan,
            claims: case.claims,
            votes: case.votes,
        })
    }

    /// Counts a vote in the task's own commit, so it cannot cross a cancel, an expiry or another vote.
    pub async fn decide(
        &self,
        approver: &Caller,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        if ballot.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Error::invalid_field(
                "note",
                format!("it is longer than the limit of {MAX_NOTE_BYTES} bytes"),
            )
            .into());
        }
        let mut waiting_for = None;
        let counting = self.engine.update(task_id, |draft, now| {
            let mut case = waiting_case(&draft.head, approver, now)?;
            let open = self.count(&mut case, approver, ballot, now)?;
            waiting_for = (!open.is_empty()).then(|| open.to_string());
            let command = match waiting_for {
                Some(_) => Command::Amend {
                    message: prompt(&self.gate, &case.plan, &open),
                    saved: case.to_saved(),
                },
                None => Command::Signal { signal: Value::Null, saved: Some(case.to_saved()) },
            };
            Ok::<_, Refusal>(transition::apply(draft, &command, now)?)
        });
        counting.await?;
        tracing::info!(task = task_id, by = approver.name(), decision = ?ballot.decision, digest = ballot.digest, "counted a vote");
        Ok(Counted { task_id: task_id.into(), decision: ballot.decision, waiting_for })
    }

    /// Adds the vote to the case, and returns the seats that the task still has to wait for.
    fn count(
        &self,
        case: &mut Case,
        approver: &Identity,
        ballot: &Ballot,
        now: Timestamp,
    ) -> Result<Seats, Refusal> {
        let seats = self.seats(&case.plan);
        check_standing(approver, &case.plan, &seats)?;
        if ballot.digest != case.plan.digest() {
            return Err(Refusal::DigestMismatch);
        }
        let before = seats.left_open_by(&approvers(&self.gate, case));
        let has_voted = case.votes.iter().any(|vote| vote.by == approver.name());
        let Ballot { decision, digest, note } = ballot;
        case.votes.push(Vote {
            by: approver.name().into(),
            decision: *decision,
            digest: digest.clone(),
            at: now,
            note: note.clone(),
        });
        let after = seats.left_open_by(&approvers(&self.gate, case));
        match decision {
            Decision::Deny => Ok(Seats::default()),
            // A policy that has since been relaxed can leave a waiting task with every seat filled.
            Decision::Approve if after.is_empty() => Ok(after),
            Decision::Approve if has_voted => Err(Refusal::AlreadyVoted),
            Decision::Approve if after.count() == before.count() => {
                Err(Refusal::NoSeat(before.to_string()))
            }
            Decision::Approve => Ok(after),
        }
    }

    /// Where today's rules no longer ask for approval, or refuse the plan, any approver's vote
    /// wakes the task, and its turn applies those rules.
    fn seats(&self, plan: &Plan) -> Seats {
        super::seats(&self.gate, plan)
            .ok()
            .filter(|seats| !seats.is_empty())
            .unwrap_or_else(Seats::any_one)
    }

    fn summary(&self, case: &Case, seats: &Seats) -> Summary {
        let plan = &case.plan;
        Summary {
            task_id: plan.task_id.clone(),
            skill: plan.skill.clone(),
            target: plan.target.clone(),
            summary: self.gate.secrets.scrub_text(&plan.summary),
            requester: plan.requester.clone(),
            digest: plan.digest(),
            waiting_for: seats.left_open_by(&approvers(&self.gate, case)).to_string(),
            expires_at: plan.expires_at,
        }
    }
}

fn waiting_case(head: &Head, approver: &Identity, now: Timestamp) -> Result<Case, Refusal> {
    if head.owner.tenant != approver.tenant() {
        return Err(Error::new(ErrorKind::TaskNotFound, "there is no such task").into());
    }
    if head.state() != TaskState::AuthRequired {
        return Err(Refusal::NotWaiting(head.state()));
    }
    let saved = Saved::deserialize(&head.saved)
        .map_err(|_| Error::new(ErrorKind::Internal, "the task's saved state cannot be read"))?;
    let case = Case::from(saved);
    super::check_unexpired(&case.plan, now).map_err(|_| Refusal::Expired)?;
    Ok(case)
}

fn check_standing(approver: &Identity, plan: &Plan, seats: &Seats) -> Result<(), Refusal> {
    if approver.name() == plan.requester {
        return Err(Refusal::OwnRequest);
    }
    if seats.has_one_for(approver) { Ok(()) } else { Err(Refusal::NoSeat(seats.to_string())) }
}
