//! What an ended request leaves: its result, its receipt, and when those are gone, its trail.

use countersign_engine::gate_api::store::StoreError;
use countersign_engine::gate_api::{Entry, Head};
use countersign_protocol::{Content, Part, TaskState};
use countersign_trust::{Caller, Identity};
use serde_json::{Value, json};

use super::service::Approvals;
use super::views::RequestView;
use crate::display::fields::{self, Field};
use crate::evidence::audit::{Kind, trail_of_task};
use crate::evidence::receipt::Bundle;
use crate::evidence::search::EndedRequest;
use crate::evidence::search::audience::Audience;
use crate::model::Decision;
use crate::model::artifacts::{ANSWER_TYPE, PLAN, RECEIPT};
use crate::rules::Case;
use crate::rules::count::{Refusal, no_such_task};

/// A task's last commit, which has its result and its receipt, is among this many last entries.
const LAST_ENTRIES: u64 = 8;
/// How much of a task's log is read for its artifacts.
const MAX_LOG_BYTES: usize = 4 << 20;

impl Approvals {
    /// What a read returns is for its requester alone, and so is a conversation with an agent that
    /// needed nobody's approval.
    fn is_result_shown(&self, reader: &Identity, head: &Head, case: &Case) -> bool {
        let is_of_a_change = match head.owner.agent.is_empty() {
            true => self.gate.skill(&case.outline.skill).is_some_and(|one| !one.profile.read_only),
            false => case.votes.iter().any(|cast| cast.vote.decision == Decision::Approve),
        };
        is_of_a_change
            && head.state() == TaskState::Completed
            && (self.is_requester(reader, case) || self.has_a_part(reader, head, case))
    }

    /// What a completed task gave back, if this reader may see it.
    pub(super) async fn result(
        &self,
        reader: &Identity,
        head: &Head,
        case: &Case,
    ) -> Result<Vec<Field>, StoreError> {
        if case.outline.shadow || !self.is_result_shown(reader, head, case) {
            return Ok(Vec::new());
        }
        let is_fronted = !head.owner.agent.is_empty();
        let after = if is_fronted { 0 } else { head.seq.saturating_sub(LAST_ENTRIES) };
        let max_bytes = if is_fronted { MAX_LOG_BYTES } else { usize::MAX };
        let task = head.fold(self.gate.store().log(&head.id, after, head.seq, max_bytes).await?);
        let given =
            task.artifacts.iter().filter(|one| ![PLAN, RECEIPT].contains(&&*one.artifact_id));
        let reply = head.status.message.iter().filter(|_| is_fronted);
        let wholes = given.map(|artifact| &artifact.parts).chain(reply.map(|reply| &reply.parts));
        Ok(wholes.flat_map(|parts| fields_of(parts)).collect())
    }

    /// The signed receipt of an ended task that this reader may see.
    pub async fn receipt(&self, reader: &Caller, task_id: &str) -> Result<Bundle, Refusal> {
        super::service::require_reader(reader)?;
        let head = self.tasks.head(task_id).await?;
        let case = match head.erased {
            true => self.remains(reader, task_id).await.map(|_| None)?,
            false => self.visible_case(reader, &head).await?,
        };
        let after = head.seq.saturating_sub(LAST_ENTRIES);
        let entries = self.gate.store().log(task_id, after, head.seq, usize::MAX).await?;
        let jws = entries.iter().rev().find_map(|entry| match entry {
            Entry::Chunk { artifact, .. } if artifact.artifact_id == RECEIPT => {
                artifact.data()?["jws"].as_str()
            }
            _ => None,
        });
        let jws = jws.ok_or(Refusal::NoReceipt)?.to_owned();
        let has_result = case.is_some_and(|case| self.is_result_shown(reader, &head, &case));
        let log = self.gate.store().log(task_id, 0, head.seq, MAX_LOG_BYTES).await?;
        let mut artifacts = head.fold(log).artifacts;
        artifacts.retain(|artifact| has_result || artifact.artifact_id == PLAN);
        Ok(Bundle::new(jws, artifacts, &self.gate.keys().ring()))
    }

    /// What the audit trail has of a task that has been erased or removed.
    pub(super) async fn remains(
        &self,
        reader: &Identity,
        task_id: &str,
    ) -> Result<RequestView, Refusal> {
        let timeline = trail_of_task(self.gate.store(), task_id).await?;
        let ending = timeline.iter().find(|record| record.kind == Kind::Ending).filter(|ending| {
            let requester = Identity::new(ending.detail("requester"));
            ending.tenant == reader.tenant()
                && (self.reader(reader).is_in(&Audience::of_ending(ending))
                    || reader.is_same_person(&requester.with_person(ending.detail("person"))))
        });
        let remains = EndedRequest::new(ending.ok_or_else(no_such_task)?, &timeline);
        let standing = remains.standing.clone();
        Ok(RequestView { standing, remains: Some(remains), timeline, ..RequestView::default() })
    }
}

/// Texts are joined, since an agent may stream one in many parts.
fn fields_of(parts: &[Part]) -> Vec<Field> {
    let text: String = parts.iter().filter_map(Part::as_text).collect();
    let mut found = Vec::new();
    if !text.is_empty() {
        found = fields::of_value("text".into(), &text.into());
    }
    for part in parts.iter().filter(|part| part.media_type != ANSWER_TYPE) {
        found.extend(match (&part.content, part.as_data()) {
            (_, Some(Value::Object(members))) => fields::of(members),
            (_, Some(data)) => fields::of_value("data".into(), data),
            (Content::Url(url), _) => fields::of_value("link".into(), &json!(url)),
            (Content::Raw(bytes), _) => {
                let file = json!({ "name": part.filename, "bytes": bytes.len() });
                fields::of_value("file".into(), &file)
            }
            _ => Vec::new(),
        });
    }
    found
}
