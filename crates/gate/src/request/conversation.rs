//! Which questions of a fronted agent a message may answer.
//!
//! The policy and the approvers judge a message by those questions, so they must still be the same
//! when it is sent. An agent that is at work may ask at any moment. So a conversation's messages
//! are sent one at a time, and each has its questions read again once it is next.

use countersign_engine::gate_api::Turn;
use countersign_engine::gate_api::store::{RecordWrite, StoreError};
use countersign_protocol::{Message, Role, Task, TaskState, TaskStatus, Timestamp};
use countersign_trust::{digest, keyed_digest};
use serde_json::Value;
use tokio::time::sleep;

use super::context::{Context, LOCK_POLL, Stop};
use crate::action::message::NOT_SHOWN;
use crate::display::visible::shortened;
use crate::evidence::receipt::stated_ran;
use crate::gate::Gate;
use crate::model::{Ending, Reason};
use crate::records::conversation::{LastSender, asking_tasks, put_question};

/// How much of each question a plan shows.
const MAX_QUESTION_CHARS: usize = 4000;
/// Each costs a read of its task's log.
const MAX_QUESTIONS: usize = 32;
const BETWEEN_QUESTIONS: &str = "\n\n";

/// The agent's `contextId` for this caller's conversation. It is a keyed digest, so every replica
/// finds the same one and no caller can choose it. It looks like a UUID, which some agents insist
/// on.
pub(super) fn id(gate: &Gate, turn: &Turn, agent: &str) -> String {
    let conversation = (agent, turn.tenant(), turn.owner(), turn.context_id());
    let keyed = keyed_digest(&gate.storage.key, "conversation", &conversation);
    uuid::Builder::from_random_bytes(digest::fingerprint_fields(&[&keyed])).into_uuid().to_string()
}

/// All of a conversation's open questions, as a plan shows them. `None` if it has none.
pub(super) async fn questions(gate: &Gate, conversation: &str) -> Result<Option<String>, Stop> {
    let last = LastSender::read(gate.store(), conversation).await?;
    let shown = open_questions(gate, conversation, lost_task(&last)).await?;
    Ok((!shown.is_empty()).then(|| shown.join(BETWEEN_QUESTIONS)))
}

/// `lost` is a task that may have a question, and has no record of one yet.
async fn open_questions(
    gate: &Gate,
    conversation: &str,
    lost: Option<String>,
) -> Result<Vec<String>, Stop> {
    let mut task_ids = asking_tasks(gate.store(), conversation, MAX_QUESTIONS + 1).await?;
    task_ids.extend(lost.filter(|id| !task_ids.contains(id)));
    if task_ids.len() > MAX_QUESTIONS {
        let text = format!(
            "This conversation has more than {MAX_QUESTIONS} questions that were never answered, \
             which is more than a plan can show. Begin another conversation"
        );
        return Err(Ending::new(Reason::PlanRefused, text).into());
    }
    let mut shown = Vec::new();
    for task_id in task_ids {
        let task = read_task(gate, &task_id).await?;
        shown.push(in_words(&last_question_in(&task), was_lost(&task.status)));
    }
    Ok(shown)
}

fn lost_task(last: &LastSender) -> Option<String> {
    last.task_id.clone().filter(|_| last.status.as_ref().is_some_and(was_lost))
}

/// Whether a task has ended with its agent perhaps still at work, and so free to ask unheard.
fn was_lost(status: &TaskStatus) -> bool {
    status.state == TaskState::Failed
        && status.reason() != Some(&Reason::AgentFailed.code())
        && stated_ran(status) != Some("no")
}

async fn read_task(gate: &Gate, task_id: &str) -> Result<Task, StoreError> {
    let head = gate.store().head(task_id).await?.unwrap_or_default();
    Ok(head.fold(gate.store().log(task_id, 0, head.seq, usize::MAX).await?))
}

/// The agent's latest message in a task's history.
pub(super) async fn last_question(gate: &Gate, task_id: &str) -> Result<Message, StoreError> {
    Ok(last_question_in(&read_task(gate, task_id).await?))
}

/// The messages that have a reason are the gate's own.
fn last_question_in(task: &Task) -> Message {
    let is_agents = |message: &&Message| {
        message.role == Role::Agent && !message.metadata.contains_key("reason")
    };
    task.history.iter().rfind(is_agents).cloned().unwrap_or_default()
}

fn in_words(question: &Message, is_lost: bool) -> String {
    let said = question.parts.iter().filter_map(|part| {
        part.as_text().map(String::from).or_else(|| part.as_data().map(Value::to_string))
    });
    let said: Vec<_> = said.collect();
    let text = said.join("\n");
    let shown = shortened(&text, MAX_QUESTION_CHARS);
    let is_whole = shown == text && !text.is_empty() && said.len() == question.parts.len();
    if is_whole && !is_lost { shown } else { format!("{shown} {NOT_SHOWN}").trim_start().into() }
}

/// Waits until the agent has settled the conversation's last message, and checks that it has asked
/// nothing that the plan lacks. Returns the writes that take the lock. There are none if the plan
/// is not for a fronted agent.
pub(super) async fn wait_to_send(context: Context<'_>) -> Result<Vec<RecordWrite>, Stop> {
    let Context { gate, turn, skill, plan } = context;
    if !gate.fronted.contains_key(skill.id()) {
        return Ok(Vec::new());
    }
    let (conversation, mut has_said_so) = (id(gate, turn, skill.id()), false);
    let last = loop {
        let last = LastSender::read(gate.store(), &conversation).await?;
        if !last.is_locked_against(turn.task_id()) {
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
    let lost = lost_task(&last);
    let enclosed = |text: &str| [BETWEEN_QUESTIONS, text, BETWEEN_QUESTIONS].concat();
    let judged = enclosed(plan.input["question"].as_str().unwrap_or_default());
    let open = open_questions(gate, &conversation, lost.clone()).await?;
    if !open.iter().all(|question| judged.contains(&enclosed(question))) {
        let text = "The agent has asked something since this message was judged, \
            and the message might answer that";
        return Err(Ending::new(Reason::PlanStale, text).into());
    }
    // The lock is all that names a lost task, so that task gets a record before it is replaced.
    let remembered = lost.map(|task_id| put_question(&conversation, &task_id));
    Ok(remembered.into_iter().chain([last.replace(turn.task_id())]).collect())
}
