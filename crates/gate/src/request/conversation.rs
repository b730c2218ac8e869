//! Which questions of a fronted agent a message may answer.
//!
//! The policy and the approvers judge a message by those questions, so they must still be the same
//! when it is sent. An agent that is at work may ask at any moment. So a conversation's messages
//! are sent one at a time, and each has its questions read again once it is next.

use countersign_engine::gate_api::Turn;
use countersign_engine::gate_api::store::{RecordWrite, StoreError};
use countersign_protocol::{Message, Role, TaskState, Timestamp};
use countersign_trust::{digest, keyed_digest};
use serde_json::Value;
use tokio::time::sleep;

use super::context::{Context, LOCK_POLL, Stop};
use crate::action::message::NOT_SHOWN;
use crate::display::visible::shortened;
use crate::gate::Gate;
use crate::model::{Ending, Reason};
use crate::records::conversation::{LastSender, asking_tasks};

/// How much of each question a plan shows.
const MAX_QUESTION_CHARS: usize = 4000;
/// Each costs a read of its task's log.
const MAX_QUESTIONS: usize = 8;

/// The agent's `contextId` for this caller's conversation. It is a keyed digest, so every replica
/// finds the same one and no caller can choose it. It looks like a UUID, which some agents insist
/// on.
pub(super) fn id(gate: &Gate, turn: &Turn, agent: &str) -> String {
    let conversation = (agent, turn.tenant(), turn.owner(), turn.context_id());
    let keyed = keyed_digest(&gate.storage.key, "conversation", &conversation);
    uuid::Builder::from_random_bytes(digest::fingerprint_fields(&[&keyed])).into_uuid().to_string()
}

/// All of a conversation's open questions, as a plan shows them. `None` if it has none.
pub(super) async fn questions(
    gate: &Gate,
    conversation: &str,
) -> Result<Option<String>, StoreError> {
    let task_ids = asking_tasks(gate.store(), conversation, MAX_QUESTIONS + 1).await?;
    let (mut shown, mut is_partial) = (Vec::new(), task_ids.len() > MAX_QUESTIONS);
    for task_id in task_ids.iter().take(MAX_QUESTIONS) {
        let (question, is_lost) = last_question(gate, task_id).await?;
        let text = in_words(&question);
        is_partial |= is_lost || text.chars().count() > MAX_QUESTION_CHARS;
        shown.extend(Some(shortened(&text, MAX_QUESTION_CHARS)).filter(|text| !text.is_empty()));
    }
    shown.extend(is_partial.then(|| NOT_SHOWN.into()));
    Ok((!task_ids.is_empty()).then(|| shown.join("\n\n")))
}

/// The agent's latest message in a task's history, and whether it may have said more that the gate
/// never heard. The messages that have a reason are the gate's own.
pub(super) async fn last_question(
    gate: &Gate,
    task_id: &str,
) -> Result<(Message, bool), StoreError> {
    let head = gate.store().head(task_id).await?.unwrap_or_default();
    let history = head.fold(gate.store().log(task_id, 0, head.seq, usize::MAX).await?).history;
    let is_agents =
        |message: &Message| message.role == Role::Agent && !message.metadata.contains_key("reason");
    let is_lost = head.status.reason() == Some(&Reason::OutcomeUnknown.code());
    Ok((history.into_iter().rfind(is_agents).unwrap_or_default(), is_lost))
}

fn in_words(question: &Message) -> String {
    let said = question.parts.iter().filter_map(|part| {
        part.as_text().map(String::from).or_else(|| part.as_data().map(Value::to_string))
    });
    said.collect::<Vec<_>>().join("\n")
}

/// Waits until the agent has settled the conversation's last message, and checks that it has asked
/// nothing that the plan lacks. Returns the write that takes the lock, or `None` if the plan is not
/// for a fronted agent.
pub(super) async fn wait_to_send(context: Context<'_>) -> Result<Option<RecordWrite>, Stop> {
    let Context { gate, turn, skill, plan } = context;
    if !gate.fronted.contains_key(skill.id()) {
        return Ok(None);
    }
    let (conversation, mut has_said_so) = (id(gate, turn, skill.id()), false);
    let last = loop {
        let last = LastSender::read(gate.store(), &conversation).await?;
        let Some(other) = last.task_id.as_ref().filter(|id| *id != turn.task_id()) else {
            break last;
        };
        if gate.store().head(other).await?.is_none_or(|head| head.state() != TaskState::Working) {
            break last;
        }
        if plan.has_expired(Timestamp::now()) {
            let text = "The agent was busy with this conversation until this plan expired";
            return Err(Ending::new(Reason::TargetBusy, text).into());
        }
        if !std::mem::replace(&mut has_said_so, true) {
            turn.progress("Waiting for the agent to finish an earlier message.").await?;
        }
        context.intent_log().or_hand_over(sleep(LOCK_POLL)).await?;
    };
    match questions(gate, &conversation).await? {
        Some(open) if plan.input["question"] != open => {
            let text = "The agent's open questions have changed since this message was judged, \
                and it may answer one of them";
            Err(Ending::new(Reason::PlanStale, text).into())
        }
        _ => Ok(Some(last.replace(turn.task_id()))),
    }
}
