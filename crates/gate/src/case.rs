//! What the gate keeps of a task between turns, and once it has ended. It is in the task's head,
//! so it is small however large the request is.

use countersign_engine::Head;
use countersign_engine::store::StoreError;
use countersign_protocol::{Timestamp, json};
use countersign_trust::{Identity, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::action::Spellings;
use crate::approval::{Cast, Decision, Demand, Vote};
use crate::payload::{self, Payload, StoredPayload};
use crate::skill::Skill;
use crate::{Claims, Gate, Hold, Plan};

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Case {
    /// The plan as the requester sees it, less its input, facts, arguments and warnings.
    #[serde(rename = "plan")]
    pub outline: Plan,
    pub digest: String,
    pub input_digest: String,
    /// The payload, until the first commit of this case moves it to its own record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unstored: Option<Box<StoredPayload>>,
    /// Whether the plan has yet to wait for approval. A turn that runs again then publishes it again.
    #[serde(default)]
    pub is_new: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spellings: Option<Spellings>,
    pub requester: Identity,
    /// Those on earlier plans too. Each names its own.
    pub votes: Vec<Cast>,
    pub verdict: Verdict,
    #[serde(default)]
    pub demand: Demand,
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
    /// Whether it rejected with facts still unread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unread: bool,
    /// The groups that have been asked to decide. An empty name stands for any approver.
    pub groups: Vec<String>,
}

/// The stored form. A new version is a new variant, with a conversion from the old.
#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum Saved {
    #[serde(rename = "1")]
    V1(WholeCase),
    #[serde(rename = "2")]
    V2(Case),
}

/// Version 1 held the payload, with the whole plan in place of its outline.
#[derive(Serialize, Deserialize)]
struct WholeCase {
    #[serde(flatten)]
    case: Case,
    sealed: Option<String>,
    claims: Claims,
}

impl From<Saved> for Case {
    fn from(saved: Saved) -> Self {
        match saved {
            Saved::V1(WholeCase { case, sealed, claims }) => {
                let plan = case.outline.clone();
                case.with_payload(Payload { plan, sealed, claims })
            }
            Saved::V2(case) => case,
        }
    }
}

/// Where an ended task's case is.
pub(crate) fn archive_key(task_id: &str) -> String {
    format!("gate/case/{task_id}")
}

impl Case {
    /// The case of a plan, and that plan as its requester sees it.
    pub fn new(
        gate: &Gate,
        skill: &Skill,
        exact: &Plan,
        requester: Identity,
        claims: Claims,
    ) -> (Self, Plan) {
        let mut shown = skill.for_approvers(exact, &gate.secrets);
        skill.action.hide_from_requester(&mut shown);
        shown.commitment = (shown != *exact)
            .then(|| countersign_trust::keyed_digest(&gate.storage.key, "plan", exact));
        (Self::showing(shown.clone(), gate, skill, exact, requester, claims), shown)
    }

    /// The case of a request that gets no plan. Nothing that its requester can see depends on what
    /// was read: that is sealed, for the operator to replay.
    pub fn denied(
        gate: &Gate,
        skill: &Skill,
        exact: &Plan,
        requester: Identity,
        claims: Claims,
    ) -> Self {
        let on = exact.target.as_ref().map(|target| format!(" on {}", json::to_string(target)));
        let asked = Plan {
            summary: format!("{}{}", exact.skill, on.unwrap_or_default()),
            input: exact.input.clone(),
            tool: String::new(),
            tool_schema: String::new(),
            ..exact.outline()
        };
        let shown = skill.for_approvers(&asked, &gate.secrets);
        Self::showing(shown, gate, skill, exact, requester, claims)
    }

    fn showing(
        plan: Plan,
        gate: &Gate,
        skill: &Skill,
        exact: &Plan,
        requester: Identity,
        claims: Claims,
    ) -> Self {
        let case = Self {
            digest: digest::of(&plan),
            input_digest: if plan.input == exact.input {
                digest::of(&exact.input)
            } else {
                countersign_trust::keyed_digest(&gate.storage.key, "input", &exact.input)
            },
            is_new: true,
            requester,
            ..Self::default()
        };
        let payload = Payload {
            sealed: (plan != *exact).then(|| payload::seal(gate, exact)),
            claims: claims.scrubbed(&skill.secrets_sent_in(exact, &gate.secrets)),
            plan,
        };
        case.with_payload(payload)
    }

    fn with_payload(self, Payload { plan, sealed, claims }: Payload) -> Self {
        let outline = plan.outline();
        let stored =
            StoredPayload { digest: self.digest.clone(), plan: Some(plan), sealed, claims };
        Self { outline, unstored: Some(stored.into()), ..self }
    }

    /// Notes that the plan is in the task's log by the time that this case is stored.
    pub fn mark_published(&mut self) {
        self.unstored.iter_mut().for_each(|stored| stored.plan = None);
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
        json::to_value(&Saved::V2(self.clone()))
    }

    /// `None` for a task that has made no plan.
    pub fn from_saved(saved: &Value) -> Result<Option<Self>, StoreError> {
        let saved = Option::<Saved>::deserialize(saved)
            .map_err(|_| StoreError::Failed("a task's saved state cannot be read".into()))?;
        Ok(saved.map(Self::from))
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
