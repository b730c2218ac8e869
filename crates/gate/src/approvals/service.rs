//! The handle that a channel holds, and a way to vote for each kind of voter.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_engine::gate_api::Tasks;
use countersign_protocol::Error;
use countersign_trust::{Caller, Identity};
use parking_lot::Mutex;

use super::memo::Memo;
use crate::evidence::search::audience::Reader;
use crate::gate::Gate;
use crate::model::{Ballot, Channel, Ending};
use crate::request::vote::{self, Counted};
use crate::rules::count::{Refusal, no_such_task};
use crate::rules::{APPROVE_SCOPE, OBSERVE_SCOPE, Voter};

/// A gate with its running server's tasks. Clones are cheap.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) gate: Arc<Gate>,
    pub(crate) tasks: Tasks,
    /// By name, a digest of the rights that each person from a provider was last seen with.
    pub(super) noticed: Arc<Mutex<HashMap<String, String>>>,
    /// By name, whether someone may break glass now.
    emergencies: Arc<Memo<bool>>,
    /// By its digest, why a waiting plan is stale.
    pub(super) rechecks: Arc<Memo<Option<Ending>>>,
}

impl Approvals {
    pub fn new(gate: Arc<Gate>, tasks: Tasks) -> Self {
        let (noticed, emergencies, rechecks) = Default::default();
        Self { gate, tasks, noticed, emergencies, rechecks }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Counts the vote of someone who has shown a credential.
    pub async fn decide(
        &self,
        approver: &Caller,
        channel: Channel,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let voter = Voter { identity: (**approver).clone(), channel };
        vote::cast(&self.gate, &self.tasks, &voter, task_id, ballot).await
    }

    /// Counts a click in Slack. `member` is the name that [`Gate::slack_member`] gave.
    pub async fn decide_in_slack(
        &self,
        member: &str,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let identity = self.gate.member(member).ok_or_else(no_such_task)?;
        let voter = Voter { identity, channel: Channel::Slack };
        vote::cast(&self.gate, &self.tasks, &voter, task_id, ballot).await
    }

    /// Whether the store is known to have no task with this id.
    pub async fn is_unknown(&self, task_id: &str) -> bool {
        matches!(self.gate.store().head(task_id).await, Ok(None))
    }

    /// Counts the answer of the supervisor with this name.
    pub async fn decide_as_supervisor(
        &self,
        name: &str,
        task_id: &str,
        ballot: &Ballot,
    ) -> Result<Counted, Refusal> {
        let rules = self.gate.rules();
        let supervisor = rules.roster.supervisors.get(name).ok_or_else(no_such_task)?;
        let voter = Voter { identity: supervisor.identity.clone(), channel: Channel::Agent };
        vote::cast(&self.gate, &self.tasks, &voter, task_id, ballot).await
    }

    /// Whether this identity may ever break glass.
    pub(super) fn may_break_glass(&self, identity: &Identity) -> bool {
        self.gate.rules().roster.break_glass(identity).is_some()
    }

    /// Whether it may now. A provider that is slow to answer may well be down.
    pub(super) async fn may_break_glass_now(&self, identity: &Identity) -> bool {
        let check = async { vote::check_emergency(&self.gate, &as_voter(identity)).await.is_ok() };
        self.may_break_glass(identity)
            && self.emergencies.get(identity.name().into(), check, true).await
    }

    pub(super) fn reader(&self, identity: &Identity) -> Reader {
        Reader::new(identity, self.may_break_glass(identity))
    }
}

/// Refuses someone who may see no request at all.
pub fn require_reader(reader: &Caller) -> Result<(), Error> {
    if reader.has_scope(OBSERVE_SCOPE) { Ok(()) } else { reader.require_scope(APPROVE_SCOPE) }
}

/// Someone as a voter in the console.
pub(super) fn as_voter(identity: &Identity) -> Voter {
    Voter { identity: identity.clone(), channel: Channel::Console }
}
