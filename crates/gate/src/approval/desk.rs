//! Where requests are decided, whichever way the decision comes in.

use std::sync::Arc;

use countersign_engine::transition::{self, Command};
use countersign_engine::{Engine, Head, task_span};
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::{Caller, Identity, oidc};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tracing::{Instrument, Span};

use super::count::{check_ballot, count, no_such_task};
use super::{APPROVE_SCOPE, Ballot, Channel, Counted, Refusal, Voter, prompt};
use crate::Gate;
use crate::case::Case;
use crate::settings::BreakGlass;

#[derive(Clone)]
pub struct Desk {
    pub(crate) gate: Arc<Gate>,
    pub(crate) engine: Arc<Engine>,
}

impl Desk {
    pub fn new(gate: Arc<Gate>, engine: Arc<Engine>) -> Self {
        Self { gate, engine }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Counts the vote of someone who has proved who they are.
    pub async fn decide(
        &self,
        approver: &Caller,
        channel: Channel,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        self.cast(&Voter { identity: (**approver).clone(), channel }, task_id, ballot).await
    }

    /// Counts a click in Slack, by the user whom the config maps to the identity with this name.
    pub async fn decide_in_slack(
        &self,
        name: &str,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let identity = self.gate.member(name).ok_or_else(no_such_task)?;
        self.cast(&Voter { identity, channel: Channel::Slack }, task_id, ballot).await
    }

    pub fn may_break_glass(&self, identity: &Identity) -> bool {
        self.gate.break_glass(identity).is_some()
    }

    /// Every vote comes through here. One that is refused for want of a right is audited too.
    pub(crate) async fn cast(
        &self,
        voter: &Voter,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let span =
            self.engine.head(task_id).await.map_or(Span::none(), |head| task_span!("vote", head));
        self.cast_and_log(voter, task_id, ballot).instrument(span).await
    }

    async fn cast_and_log(
        &self,
        voter: &Voter,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let (counted, by) = (self.commit(voter, task_id, ballot).await, &voter.identity);
        match &counted {
            Ok(_) if ballot.break_glass => {
                tracing::warn!(by = ?by.name(), digest = ballot.digest, "the quorum was skipped by breaking glass")
            }
            Ok(_) => {
                tracing::info!(by = ?by.name(), decision = ?ballot.decision, digest = ballot.digest, "counted a vote")
            }
            Err(refusal) if refusal.code().0 == 403 => {
                let about = &task_id[..task_id.floor_char_boundary(64)];
                let details = json!({ "reason": refusal.code().1, "about": about, "decision": ballot.decision, "channel": voter.channel });
                if let Some(record) = self.gate.refusal_record(by, details, Timestamp::now()) {
                    self.engine.audit(record).await?;
                }
            }
            Err(_) => {}
        }
        counted
    }

    /// The vote is in the task's own commit, so it cannot cross a cancel, an expiry or another vote.
    async fn commit(
        &self,
        voter: &Voter,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        if voter.channel != Channel::Agent {
            voter.identity.require_scope(APPROVE_SCOPE)?;
        }
        check_ballot(ballot, voter.channel)?;
        if ballot.break_glass {
            self.check_emergency(voter).await?;
        }
        let (demand, mut waiting_for) = (self.todays_demand(task_id).await?, None);
        let counting = self.engine.update(task_id, |draft, now| {
            let mut case = waiting_case(&draft.head, &voter.identity, now)?;
            demand.iter().for_each(|demand| demand.apply(&mut case));
            let open = count(&self.gate, &mut case, voter, ballot, now)?;
            waiting_for = (!open.is_empty()).then(|| open.to_string());
            let command = match waiting_for {
                Some(_) => Command::Amend { message: prompt(&case, &open), saved: case.to_saved() },
                None => Command::Signal { signal: Value::Null, saved: Some(case.to_saved()) },
            };
            Ok::<_, Refusal>(transition::apply(draft, &command, now)?)
        });
        counting.await?;
        Ok(Counted { task_id: task_id.into(), decision: ballot.decision, waiting_for })
    }

    async fn check_emergency(&self, voter: &Voter) -> Result<(), Refusal> {
        let has_credential = matches!(voter.channel, Channel::Console | Channel::Api);
        match self.gate.break_glass(&voter.identity).filter(|_| has_credential) {
            None => Err(Refusal::NoBreakGlass("this identity is not set up for it")),
            Some(BreakGlass::Always) => Ok(()),
            Some(BreakGlass::WhenProviderDown) => {
                let places: Vec<_> = self
                    .gate
                    .providers
                    .iter()
                    .filter(|it| {
                        countersign_trust::oidc::serves_tenant(it, voter.identity.tenant())
                    })
                    .map(|it| oidc::discovery_url(it.issuer()))
                    .collect();
                let answers = join_all(places.iter().map(|url| oidc::discover(url))).await;
                answers
                    .iter()
                    .any(Result::is_err)
                    .then_some(())
                    .ok_or(Refusal::NoBreakGlass("no identity provider of your tenant is down"))
            }
        }
    }
}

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
    let case = Case::from_saved(&head.saved)?.ok_or_else(no_such_task)?;
    super::check_unexpired(&case.outline, now).map_err(|_| Refusal::Expired)?;
    Ok(case)
}
