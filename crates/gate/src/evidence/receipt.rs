//! The signed statement that ends every task. `docs/receipts.md` gives its format.

use std::collections::BTreeMap;

use countersign_engine::gate_api::{ERASED, Head};
use countersign_protocol::{Artifact, Part, Task, TaskState, TaskStatus, Timestamp};
use countersign_trust::{KeyRing, KeySet, SetupError, digest, statement};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::audit::TaskChain;
use crate::model::Vote;
use crate::model::artifacts::{self, RECEIPT, RECEIPT_TYPE};
use crate::rules::Case;

const KIND: &str = "countersign-receipt+jwt";

/// Others keep and check these, so only add members that have defaults.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub gate: String,
    pub task_id: String,
    pub tenant: String,
    pub requester: String,
    pub person: String,
    pub message_id: String,
    pub request_digest: String,
    pub skill: Option<String>,
    pub target: Option<String>,
    pub input_digest: Option<String>,
    pub plan_digest: Option<String>,
    pub policy_version: String,
    pub rules: Vec<String>,
    /// Every decision, on earlier plans too.
    pub approvals: Vec<Vote>,
    pub break_glass: bool,
    pub state: String,
    pub reason: Option<String>,
    pub ran: String,
    pub ended_at: Timestamp,
    pub result_digest: Option<String>,
    /// The digest of each of the task's other artifacts, by id.
    pub artifacts: BTreeMap<String, String>,
}

/// Whether a task's status says that the call reached the tool, where it says anything.
pub fn stated_ran(status: &TaskStatus) -> Option<&str> {
    status.message.as_ref()?.metadata.get("ran")?.as_str()
}

impl Receipt {
    /// `policy_version` is that of the policy in force, for a task on which no policy has ruled.
    pub(crate) fn new(
        gate_name: &str,
        policy_version: &str,
        head: &Head,
        chain: &TaskChain,
        case: Option<&Case>,
    ) -> Self {
        let ran = match (case.and_then(|it| it.called_at), head.state()) {
            (None, _) => "no",
            (_, TaskState::Completed) => "yes",
            _ => "unknown",
        };
        let verdict = case.map(|it| &it.verdict).filter(|it| !it.version.is_empty());
        // Which rules matched, and the digest of a plan that was never shown, could tell what was read.
        let is_denied = verdict.is_some_and(|it| it.rejected.is_some());
        let planned = case.filter(|case| !(is_denied && case.is_new));
        Self {
            gate: gate_name.into(),
            task_id: head.id.clone(),
            tenant: head.owner.tenant.clone(),
            requester: head.owner.name.clone(),
            person: chain.person.clone(),
            message_id: chain.request.0.clone(),
            request_digest: chain.request.1.clone(),
            skill: case.map(|it| it.outline.skill.clone()),
            target: case.and_then(|it| it.outline.target.clone()),
            input_digest: case.map(|it| it.input_digest.clone()),
            plan_digest: planned.map(|it| it.digest.clone()),
            policy_version: verdict.map_or(policy_version, |it| &it.version).into(),
            rules: verdict.filter(|_| !is_denied).map(|it| it.rules.clone()).unwrap_or_default(),
            approvals: case.iter().flat_map(|it| &it.votes).map(|it| it.vote.clone()).collect(),
            break_glass: case.is_some_and(|it| it.current_votes().any(|it| it.vote.break_glass)),
            state: head.state().to_string(),
            reason: head.status.reason().map(Into::into),
            ran: stated_ran(&head.status).unwrap_or(ran).into(),
            ended_at: head.updated(),
            result_digest: chain.result.clone(),
            artifacts: chain.artifacts.clone(),
        }
    }

    pub(crate) fn sign(&self, ring: &KeyRing, now: Timestamp) -> Result<Artifact, SetupError> {
        Ok(self.artifact(&statement::sign(ring, KIND, self, now)?))
    }

    fn artifact(&self, jws: &str) -> Artifact {
        let mut artifact = Artifact::new(
            RECEIPT,
            [Part::data(json!({ "jws": jws })).with_media_type(RECEIPT_TYPE)],
        );
        for (name, digest) in
            [("inputDigest", &self.input_digest), ("planDigest", &self.plan_digest)]
        {
            artifact.metadata.extend(digest.as_deref().map(|it| (name.into(), it.into())));
        }
        artifact
    }
}

/// Whether a task says that its payloads have been erased. It then holds none to check.
pub fn is_erased(task: &Task) -> bool {
    task.metadata.get(ERASED).is_some_and(|it| it == true)
}

/// Checks a task's receipt against these keys, and the task against its receipt.
pub fn verify(task: &Task, keys: &KeySet) -> Result<Receipt, String> {
    let published = task.artifacts.iter().find(|it| it.artifact_id == RECEIPT);
    let jws = published
        .and_then(|it| it.data()?["jws"].as_str())
        .ok_or("the task has no receipt; it gets one when it ends")?;
    let payload = statement::verify(jws, KIND, keys)
        .map_err(|error| format!("the receipt is not genuine: {error}"))?;
    let receipt = Receipt::deserialize(payload)
        .map_err(|error| format!("the receipt cannot be read: {error}"))?;
    let differs = |what: &str| Err(format!("{what} is not what the receipt was signed for"));

    let mut unseen = receipt.artifacts.clone();
    if is_erased(task) {
        unseen.iter_mut().for_each(|(id, it)| *it = digest::of(&artifacts::erased(id)));
    }
    unseen.insert(RECEIPT.into(), digest::of(&receipt.artifact(jws)));
    if let Some(artifact) =
        task.artifacts.iter().find(|it| unseen.remove(&it.artifact_id) != Some(digest::of(it)))
    {
        return differs(&format!("the artifact {:?}", artifact.artifact_id));
    }
    if let Some(missing) = unseen.keys().next() {
        return Err(format!("the artifact {missing:?}, which the receipt covers, is missing"));
    }
    if task.id != receipt.task_id {
        return differs("the task's id");
    }
    let status = &task.status;
    if status.state.name() != receipt.state
        || status.reason() != receipt.reason.as_deref()
        || stated_ran(status).is_some_and(|it| it != receipt.ran)
        || status.timestamp != Some(receipt.ended_at)
    {
        return differs("the task's status");
    }
    // History can be left out, and a sealed message is there only as a stand-in.
    let request = task
        .history
        .iter()
        .find(|it| it.message_id == receipt.message_id)
        .filter(|_| receipt.request_digest.starts_with("sha256:"));
    let expected = if is_erased(task) {
        &digest::of(&artifacts::erased("").parts)
    } else {
        &receipt.request_digest
    };
    if request.is_some_and(|it| digest::of(&it.parts) != *expected) {
        return differs("the request");
    }
    Ok(receipt)
}
