//! The handle that a channel holds, and a way to vote for each kind of voter.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_engine::gate_api::Tasks;
use countersign_protocol::Error;
use countersign_trust::{Caller, Identity};
use parking_lot::Mutex;

use crate::gate::Gate;
use crate::model::{Ballot, Channel};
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
}

impl Approvals {
    pub fn new(gate: Arc<Gate>, tasks: Tasks) -> Self {
        Self { gate, tasks, noticed: Arc::default() }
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

    pub fn may_break_glass(&self, identity: &Identity) -> bool {
        self.gate.rules().roster.break_glass(identity).is_some()
    }
}

/// Refuses someone who may see no request at all.
pub fn require_reader(reader: &Caller) -> Result<(), Error> {
    if reader.has_scope(OBSERVE_SCOPE) { Ok(()) } else { reader.require_scope(APPROVE_SCOPE) }
}

/// Someone as a voter, where the channel does not matter.
pub(super) fn as_voter(identity: &Identity) -> Voter {
    Voter { identity: identity.clone(), channel: Channel::Api }
}

/// Whether a reader may see a request that they cannot decide now. An observer may, and so may an
/// approver who is in one of the `groups` that it asked, or is one of its `voters`.
pub(super) fn may_look_back(reader: &Identity, groups: &[String], voters: &[String]) -> bool {
    let was_asked = || {
        groups.iter().any(|group| as_voter(reader).is_in(group))
            || voters.iter().any(|voter| voter == reader.name())
    };
    reader.has_scope(OBSERVE_SCOPE) || reader.has_scope(APPROVE_SCOPE) && was_asked()
}
