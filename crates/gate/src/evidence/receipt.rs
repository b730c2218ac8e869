//! The signed statement that ends every task. `docs/receipts.md` gives its format.

use std::collections::BTreeMap;

use countersign_engine::gate_api::{ERASED, Head};
use countersign_protocol::{Artifact, Part, Task, TaskState, TaskStatus, Timestamp};
use countersign_trust::{KeyRing, KeySet, SetupError, digest, statement};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::audit::TaskChain;
use crate::model::artifacts::{self, RECEIPT, RECEIPT_TYPE};
use crate::model::{GrantCitation, Vote};
use crate::rules::Case;

const STATEMENT_TYPE: &str = "countersign-receipt+jwt";

/// What a receipt says. Other parties keep and check receipts, so only add members that have
/// defaults.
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
    /// The grant that the last plan's call was made under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantCitation>,
    pub state: String,
    pub reason: Option<String>,
    pub ran: String,
    pub ended_at: Timestamp,
    pub result_digest: Option<String>,
    /// The digest of the parts of the last status message, if the task completed. That can be all
    /// of its result that a model reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_digest: Option<String>,
    /// The digest of each of the task's other artifacts, by id.
    pub artifacts: BTreeMap<String, String>,
}

/// A receipt for someone other than its requester, with what they need to check it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    pub jws: String,
    /// Those that it covers and that its reader may see, as they were published.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// The gate's public keys when it was fetched. With these, the bundle is a JWKS too.
    #[serde(default)]
    pub keys: Vec<Value>,
}

impl Bundle {
    /// Leaves out any artifact that is not as the receipt has it, such as an erased one.
    pub(crate) fn new(jws: String, mut artifacts: Vec<Artifact>, ring: &KeyRing) -> Self {
        let covered = open(&jws, &ring.all_public_keys()).map(|receipt| receipt.artifacts);
        let covered = covered.unwrap_or_default();
        artifacts.retain(|one| covered.get(&one.artifact_id) == Some(&digest::of(one)));
        Self { jws, artifacts, keys: ring.public_keys().keys().into() }
    }

    /// Checks the receipt against these keys, and the artifacts against the receipt.
    pub fn verify(&self, keys: &KeySet) -> Result<Receipt, String> {
        let receipt = open(&self.jws, keys)?;
        for artifact in &self.artifacts {
            if receipt.artifacts.get(&artifact.artifact_id) != Some(&digest::of(artifact)) {
                differs(&format!("the artifact {:?}", artifact.artifact_id))?;
            }
        }
        Ok(receipt)
    }
}

/// The `ran` in a task's status, if there is one: whether the call reached the tool.
pub fn stated_ran(status: &TaskStatus) -> Option<&str> {
    status.message.as_ref()?.metadata.get("ran")?.as_str()
}

fn reply_digest(status: &TaskStatus) -> Option<String> {
    status.message.as_ref().map(|message| digest::of(&message.parts))
}

impl Receipt {
    /// The receipt of a task that has ended. `policy_version` is the version now in force, and is
    /// used only if no policy has ruled on the task.
    pub(crate) fn new(
        gate_name: &str,
        policy_version: &str,
        head: &Head,
        chain: &TaskChain,
        case: Option<&Case>,
    ) -> Self {
        let ran = match (case.and_then(|case| case.called_at), head.state()) {
            (None, _) => "no",
            (_, TaskState::Completed) => "yes",
            _ => "unknown",
        };
        let grounds = case.map(|case| &case.grounds).filter(|grounds| !grounds.version.is_empty());
        // A denied request's receipt leaves out the rules that matched, and the digest of a plan
        // that was never shown. Either could reveal what the gate read.
        let is_denied = grounds.is_some_and(|grounds| grounds.rejected.is_some());
        let planned = case.filter(|case| !(is_denied && case.has_never_waited));
        Self {
            gate: gate_name.into(),
            task_id: head.id.clone(),
            tenant: head.owner.tenant.clone(),
            requester: head.owner.name.clone(),
            person: chain.person.clone(),
            message_id: chain.request.0.clone(),
            request_digest: chain.request.1.clone(),
            skill: case.map(|case| case.outline.skill.clone()),
            target: case.and_then(|case| case.outline.target.clone()),
            input_digest: case.map(|case| case.input_digest.clone()),
            plan_digest: planned.map(|case| case.digest.clone()),
            policy_version: grounds.map_or(policy_version, |grounds| &grounds.version).into(),
            rules: grounds
                .filter(|_| !is_denied)
                .map(|grounds| grounds.rules.clone())
                .unwrap_or_default(),
            approvals: case
                .iter()
                .flat_map(|case| &case.votes)
                .map(|cast| cast.vote.clone())
                .collect(),
            break_glass: case
                .is_some_and(|case| case.current_votes().any(|cast| cast.vote.break_glass)),
            grant: case.and_then(Case::grant_used).map(|grant| grant.citation()),
            state: head.state().to_string(),
            reason: head.status.reason().map(Into::into),
            ran: stated_ran(&head.status).unwrap_or(ran).into(),
            ended_at: head.updated(),
            result_digest: chain.result.clone(),
            reply_digest: reply_digest(&head.status)
                .filter(|_| head.state() == TaskState::Completed),
            artifacts: chain.artifacts.clone(),
        }
    }

    pub(crate) fn sign(&self, ring: &KeyRing, now: Timestamp) -> Result<Artifact, SetupError> {
        Ok(self.artifact(&statement::sign(ring, STATEMENT_TYPE, self, now)?))
    }

    fn artifact(&self, jws: &str) -> Artifact {
        let mut artifact = Artifact::new(
            RECEIPT,
            [Part::data(json!({ "jws": jws })).with_media_type(RECEIPT_TYPE)],
        );
        for (name, digest) in
            [("inputDigest", &self.input_digest), ("planDigest", &self.plan_digest)]
        {
            artifact.metadata.extend(digest.as_deref().map(|digest| (name.into(), digest.into())));
        }
        artifact
    }
}

/// Whether a task says that its payloads have been erased. If so, it holds only placeholders.
pub fn is_erased(task: &Task) -> bool {
    task.metadata.get(ERASED).is_some_and(|flag| flag == true)
}

/// Checks a task's receipt against these keys, and the task against its receipt.
pub fn verify(task: &Task, keys: &KeySet) -> Result<Receipt, String> {
    let published = task.artifacts.iter().find(|artifact| artifact.artifact_id == RECEIPT);
    let jws = published
        .and_then(|artifact| artifact.data()?["jws"].as_str())
        .ok_or("the task has no receipt; it gets one when it ends")?;
    let receipt = open(jws, keys)?;
    check_artifacts(task, &receipt, jws)?;
    check_status(task, &receipt)?;
    check_request(task, &receipt)?;
    Ok(receipt)
}

/// Checks a receipt's signature alone, and returns what it says.
fn open(jws: &str, keys: &KeySet) -> Result<Receipt, String> {
    let payload = statement::verify(jws, STATEMENT_TYPE, keys)
        .map_err(|error| format!("the receipt is not genuine: {error}"))?;
    Receipt::deserialize(payload).map_err(|error| format!("the receipt cannot be read: {error}"))
}

fn differs(what: &str) -> Result<(), String> {
    Err(format!("{what} is not what the receipt was signed for"))
}

/// The task must have exactly the artifacts that the receipt covers, and the receipt itself.
fn check_artifacts(task: &Task, receipt: &Receipt, jws: &str) -> Result<(), String> {
    let mut unmatched = receipt.artifacts.clone();
    if is_erased(task) {
        for (id, expected) in &mut unmatched {
            *expected = digest::of(&artifacts::erased(id));
        }
    }
    unmatched.insert(RECEIPT.into(), digest::of(&receipt.artifact(jws)));
    for artifact in &task.artifacts {
        if unmatched.remove(&artifact.artifact_id) != Some(digest::of(artifact)) {
            return differs(&format!("the artifact {:?}", artifact.artifact_id));
        }
    }
    if let Some(missing) = unmatched.keys().next() {
        return Err(format!("the artifact {missing:?}, which the receipt covers, is missing"));
    }
    Ok(())
}

fn check_status(task: &Task, receipt: &Receipt) -> Result<(), String> {
    if task.id != receipt.task_id {
        return differs("the task's id");
    }
    let status = &task.status;
    if status.state.name() != receipt.state
        || status.reason() != receipt.reason.as_deref()
        || stated_ran(status).is_some_and(|ran| ran != receipt.ran)
        || status.timestamp != Some(receipt.ended_at)
        || receipt.reply_digest.is_some()
            && !is_erased(task)
            && reply_digest(status) != receipt.reply_digest
    {
        return differs("the task's status");
    }
    Ok(())
}

/// Checks the request in the task's history, where that is possible. History can be left out, and
/// a sealed message, whose digest is keyed, is there only as a placeholder.
fn check_request(task: &Task, receipt: &Receipt) -> Result<(), String> {
    let request = task
        .history
        .iter()
        .find(|message| message.message_id == receipt.message_id)
        .filter(|_| receipt.request_digest.starts_with("sha256:"));
    let expected = if is_erased(task) {
        &digest::of(&artifacts::erased("").parts)
    } else {
        &receipt.request_digest
    };
    if request.is_some_and(|message| digest::of(&message.parts) != *expected) {
        return differs("the request");
    }
    Ok(())
}
