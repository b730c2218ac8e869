//! Step 5: a vote on a waiting task. This runs outside any turn, for whichever channel the vote
//! came by. The vote that decides the request wakes the task; its new turn loads the plan, has it
//! ruled on again, and goes on to `intent`.
//!
//! Who may vote, and what a vote changes, is `rules/count.rs`.

use countersign_engine::gate_api::store::StoreError;
use countersign_engine::gate_api::{Command, Head, Tasks, apply, task_span};
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::{Identity, oidc};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::{Instrument, Span};

use super::wait::prompt;
use crate::gate::Gate;
use crate::model::{Ballot, Channel, Decision};
use crate::records;
use crate::rules::count::{Refusal, check_ballot, check_break_glass, count, no_such_task};
use crate::rules::{APPROVE_SCOPE, BreakGlass, CachedSeats, Case, Voter};

/// A vote that is on disk.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub task_id: String,
    pub decision: Decision,
    /// The seats still open. Unset once the request is decided.
    pub waiting_for: Option<String>,
}

/// Every vote comes through here. One that is refused for want of a right is audited too.
pub(crate) async fn cast(
    gate: &Gate,
    tasks: &Tasks,
    voter: &Voter,
    task_id: &str,
    ballot: &Ballot,
) -> Result<Counted, Refusal> {
    let span = tasks.head(task_id).await.map_or(Span::none(), |head| task_span!("vote", head));
    let commit_and_log = async {
        let counted = commit(gate, tasks, voter, task_id, ballot).await;
        let (by, Ballot { decision, digest, .. }) = (voter.identity.name(), ballot);
        match &counted {
            Ok(_) if ballot.break_glass => {
                tracing::warn!(?by, digest, "the quorum was skipped by breaking glass");
            }
            Ok(_) => tracing::info!(?by, ?decision, digest, "counted a vote"),
            Err(refusal) if refusal.code().0 == 403 => {
                let details = json!({
                    "reason": refusal.code().1,
                    "about": task_id[..task_id.floor_char_boundary(64)],
                    "decision": decision,
                    "channel": voter.channel,
                });
                let record = gate.refusal_record(&voter.identity, details, Timestamp::now());
                if let Some(record) = record {
                    tasks.audit(record).await?;
                }
            }
            Err(_) => {}
        }
        counted
    };
    commit_and_log.instrument(span).await
}

/// The vote is a commit of the task itself, so it is ordered against a cancel, the expiry and every
/// other vote. If it loses a race, it is counted again on the task as that left it.
async fn commit(
    gate: &Gate,
    tasks: &Tasks,
    voter: &Voter,
    task_id: &str,
    ballot: &Ballot,
) -> Result<Counted, Refusal> {
    if voter.channel != Channel::Agent {
        voter.identity.require_scope(APPROVE_SCOPE)?;
    }
    check_ballot(ballot, voter.channel)?;
    if ballot.break_glass {
        check_emergency(gate, voter).await?;
    }
    let note = ballot.note.as_deref().map(|note| gate.secrets.scrub_text(note.trim()));
    let ballot = Ballot { note, digest: ballot.digest.clone(), ..*ballot };
    let seats = TodaysSeats::read(gate, task_id).await?;
    let mut waiting_for = None;
    let counting = tasks.update(task_id, |draft, now| {
        let mut case = waiting_case(&draft.head, &voter.identity, now)?;
        if let Some(seats) = &seats {
            seats.put_in(&mut case);
        }
        let open = count(&gate.rules().roster, &mut case, voter, &ballot, now)?;
        let saved = records::case::to_saved(&case);
        waiting_for = (!open.is_empty()).then(|| open.to_string());
        let command = if open.is_empty() {
            Command::Signal { signal: Value::Null, saved: Some(saved) }
        } else {
            Command::Amend { message: prompt(&case, &open), saved }
        };
        Ok::<_, Refusal>(apply(draft, &command, now)?)
    });
    counting.await?;
    Ok(Counted { task_id: task_id.into(), decision: ballot.decision, waiting_for })
}

/// Whether this voter may break glass now. For most who may at all, a provider must be down.
async fn check_emergency(gate: &Gate, voter: &Voter) -> Result<(), Refusal> {
    let roster = &gate.rules().roster;
    if check_break_glass(roster, voter)? == BreakGlass::Always {
        return Ok(());
    }
    let urls: Vec<_> = roster
        .providers
        .iter()
        .filter(|provider| oidc::serves_tenant(provider, voter.identity.tenant()))
        .map(|provider| oidc::discovery_url(provider.issuer()))
        .collect();
    let answers = join_all(urls.iter().map(|url| oidc::discover(url))).await;
    if answers.iter().any(Result::is_err) {
        return Ok(());
    }
    Err(Refusal::NoBreakGlass("no identity provider of your tenant is down"))
}

/// The case of a task that is in the approver's tenant, waits for approval and has not expired.
pub(crate) fn waiting_case(
    head: &Head,
    approver: &Identity,
    now: Timestamp,
) -> Result<Case, Refusal> {
    if head.owner.tenant != approver.tenant() {
        return Err(no_such_task());
    }
    if head.state() != TaskState::AuthRequired {
        return Err(Refusal::NotWaiting(head.state()));
    }
    let case = records::case::from_saved(&head.saved)?.ok_or_else(no_such_task)?;
    if case.outline.has_expired(now) {
        return Err(Refusal::Expired);
    }
    Ok(case)
}

/// The seats that today's rules ask for a waiting plan. Finding them may read the store, which a
/// commit's own function cannot, so they are read first and then put in the case.
pub(crate) struct TodaysSeats {
    plan_digest: String,
    seats: CachedSeats,
}

impl TodaysSeats {
    /// `None` if the task is not waiting.
    pub async fn read(gate: &Gate, task_id: &str) -> Result<Option<Self>, StoreError> {
        let head = gate.store().head(task_id).await?;
        let Some(head) = head.filter(|head| head.state() == TaskState::AuthRequired) else {
            return Ok(None);
        };
        let Some(mut case) = records::case::from_saved(&head.saved)? else { return Ok(None) };
        match gate.refresh_seats(&mut case).await {
            Ok(()) => Ok(Some(Self { plan_digest: case.digest, seats: case.cached_seats })),
            Err(StoreError::RecordChanged) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// If the case has a newer plan by now, it keeps that plan's seats, which are newer too.
    pub fn put_in(&self, case: &mut Case) {
        if case.digest == self.plan_digest {
            case.cached_seats = self.seats.clone();
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Protocol(error.into())
    }
}
