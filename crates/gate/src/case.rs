//! What the gate keeps of a task between turns, and once it has ended.

use countersign_engine::Head;
use countersign_engine::store::StoreError;
use countersign_protocol::{Timestamp, json};
use countersign_trust::{Identity, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::approval::{Cast, Decision, Vote};
use crate::ending::{Ending, Reason};
use crate::skill::Skill;
use crate::{Claims, Gate, Hold, Plan};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Case {
    /// The plan as the requester sees it.
    pub plan: Plan,
    pub digest: String,
    pub input_digest: String,
    /// The exact plan, where that differs.
    sealed: Option<String>,
    pub requester: Identity,
    pub claims: Claims,
    /// Those on earlier plans too. Each names its own.
    pub votes: Vec<Cast>,
    pub verdict: Verdict,
    pub holds: Vec<Hold>,
    /// How many changes the gate had finished on the target when the request came.
    pub changes_seen: u64,
    /// The record that makes this the one task that asks for its change.
    pub claim: Option<String>,
    /// When the first intent was committed, and how many have been.
    pub called_at: Option<Timestamp>,
    pub calls: u32,
}

/// What the policy last said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub version: String,
    pub rules: Vec<String>,
    /// Those of them that ask for approval.
    pub asking: Vec<String>,
    /// The seats that it asked for, or the code with which it rejected.
    pub seats: String,
    pub rejected: Option<String>,
    /// The groups that have been asked to decide. An empty name stands for any approver.
    pub groups: Vec<String>,
}

/// The stored form. A new version is a new variant, with a conversion from the old.
#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum Saved {
    #[serde(rename = "1")]
    V1(Case),
}

/// Where an ended task's case is.
pub(crate) fn archive_key(task_id: &str) -> String {
    format!("gate/case/{task_id}")
}

fn purpose(plan: &Plan) -> String {
    format!("plan {} of task {}", plan.number, plan.task_id)
}

impl Case {
    pub fn new(
        gate: &Gate,
        skill: &Skill,
        exact: &Plan,
        requester: Identity,
        claims: Claims,
    ) -> Self {
        let mut plan = skill.for_approvers(exact, &gate.secrets);
        skill.action.hide_from_requester(&mut plan);
        let (key, is_masked) = (&gate.storage.key, plan != *exact);
        plan.commitment = is_masked.then(|| key.commit("plan", exact));
        Self {
            digest: digest::of(&plan),
            input_digest: if plan.input == exact.input {
                digest::of(&exact.input)
            } else {
                key.commit("input", &exact.input)
            },
            sealed: is_masked.then(|| key.seal(&purpose(exact), exact)),
            claims: claims.scrubbed(&skill.secrets_of(exact, &gate.secrets)),
            plan,
            requester,
            ..Self::default()
        }
    }

    /// The plan with nothing masked. It is for the policy and the call, and is never shown or stored.
    pub fn exact(&self, gate: &Gate) -> Result<Plan, Ending> {
        let Some(sealed) = &self.sealed else { return Ok(self.plan.clone()) };
        let opened = gate.storage.key.open(&purpose(&self.plan), sealed);
        opened.map_err(|_| Ending::new(Reason::PlanStale, "The stored plan cannot be opened"))
    }

    /// The votes on this very plan.
    pub fn current_votes(&self) -> impl Iterator<Item = &Cast> {
        self.votes.iter().filter(|it| it.vote.digest == self.digest)
    }

    pub fn vote_to(&self, decision: Decision) -> Option<&Vote> {
        self.current_votes().map(|it| &it.vote).find(|it| it.decision == decision)
    }

    /// The groups that were asked to decide, and the identities that did.
    pub fn deciders(&self) -> (Vec<String>, Vec<String>) {
        (self.verdict.groups.clone(), self.votes.iter().map(|it| it.vote.by.clone()).collect())
    }

    pub fn to_saved(&self) -> Value {
        json::to_value(&Saved::V1(self.clone()))
    }

    /// `None` for a task that has made no plan.
    pub fn from_saved(saved: &Value) -> Result<Option<Self>, StoreError> {
        let saved = Option::<Saved>::deserialize(saved)
            .map_err(|_| StoreError::Failed("a task's saved state cannot be read".into()))?;
        Ok(saved.map(|Saved::V1(case)| case))
    }

    /// A task's case, whether or not the task has ended.
    pub async fn load(gate: &Gate, head: &Head) -> Result<Option<Self>, StoreError> {
        if !head.state().is_terminal() {
            return Self::from_saved(&head.saved);
        }
        let archived = gate.storage.store.record(&archive_key(&head.id)).await?;
        Self::from_saved(&archived.map(|it| it.value).unwrap_or_default())
    }
}
