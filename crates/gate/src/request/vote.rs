//! Step 5: a vote on a waiting task. This runs outside any turn, for whichever channel the vote
//! came by. The vote that decides the request wakes the task; its new turn loads the plan, has it
//! ruled on again, and goes on to `intent`.
//!
//! Who may vote, and what a vote changes, is `rules/count.rs`.

use countersign_engine::gate_api::store::StoreError;
use countersign_engine::gate_api::{Head, Tasks, task_span};
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::{Identity, oidc};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::{Instrument, Span};

use super::reconsider::{read_waiting, wait_or_wake};
use crate::display::grant::GrantView;
use crate::gate::Gate;
use crate::model::{Ballot, Channel, Decision};
use crate::records;
use crate::rules::count::{Refusal, check_ballot, check_break_glass, count, no_such_task};
use crate::rules::waiting::Refreshed;
use crate::rules::{APPROVE_SCOPE, BreakGlass, Case, Voter};

/// A vote that is on disk.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub task_id: String,
    pub decision: Decision,
    /// The seats still open. Unset once the request is decided.
    pub waiting_for: Option<String>,
    /// The grant that the vote has completed, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantView>,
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
    let fresh = read_waiting(gate, task_id).await?.map(Refreshed::new);
    let (mut waiting_for, mut grant) = (None, None);
    let counting = tasks.update(task_id, |draft, now| {
        let (mut case, rules) = (waiting_case(&draft.head, &voter.identity, now)?, gate.rules());
        if let Some(fresh) = &fresh {
            fresh.put_in(&mut case);
        }
        let open = count(&rules.roster, &mut case, voter, &ballot, now)?;
        waiting_for = (!open.is_empty()).then(|| open.to_string());
        grant = wait_or_wake(&rules, draft, case, &open, now)?.as_ref().map(GrantView::of);
        Ok::<_, Refusal>(())
    });
    counting.await?;
    Ok(Counted { task_id: task_id.into(), decision: ballot.decision, waiting_for, grant })
}

/// Whether this voter may break glass now. For most who may at all, a provider must be down.
pub(crate) async fn check_emergency(gate: &Gate, voter: &Voter) -> Result<(), Refusal> {
    let roster = &gate.rules().roster;
    if check_break_glass(roster, voter)? == BreakGlass::Always {
        return Ok(());
    }
    let theirs = roster.providers.iter().filter(|provider| {
        oidc::serves_people(provider) && oidc::serves_tenant(provider, voter.identity.tenant())
    });
    let asked =
        theirs.map(|provider| oidc::gate_options(provider).discovery.endpoints(provider.issuer()));
    let answers = join_all(asked).await;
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

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Protocol(error.into())
    }
}
