//! Step 1 for a fronted agent: a caller's message becomes the message to send on. Next is `plan`.
//!
//! The parts and the metadata stay as they are. Every id is replaced, so that no caller can name
//! another's conversation or task.

use countersign_engine::gate_api::Turn;
use countersign_protocol::{Error, SendMessageRequest, json};
use serde_json::Value;

use super::context::Stop;
use super::conversation;
use super::read::{MAX_INPUT_BYTES, Request, has_inexact_number};
use crate::action::message::{hide_large_files, input_of};
use crate::gate::Gate;
use crate::model::{Claims, Ending, Reason};
use crate::records;
use crate::rules::Case;

/// Each costs two reads.
const MAX_REFERENCES: usize = 32;

/// Refuses a message that no plan could hold, before any task is made of it.
pub(crate) fn check(request: &SendMessageRequest) -> Result<(), Error> {
    let mut sent = json::to_value(&(&request.message, &request.metadata));
    hide_large_files(&mut sent[0]);
    if json::to_string(&sent).len() > MAX_INPUT_BYTES {
        return Err(json::too_large("the message, apart from its large files,", MAX_INPUT_BYTES));
    }
    if has_inexact_number(&mut sent) {
        let problem = "it has a number beyond 2^53 - 1, which a plan cannot name exactly; \
            send it as a string";
        return Err(Error::invalid_field("message", problem));
    }
    if request.message.reference_task_ids.len() > MAX_REFERENCES {
        let problem = format!("a message can refer to at most {MAX_REFERENCES} tasks");
        return Err(Error::invalid_field("message.referenceTaskIds", problem));
    }
    Ok(())
}

/// The request in a turn's message. `case` is that of the task's last plan, if it has had one.
pub(super) async fn request(
    gate: &Gate,
    turn: &Turn,
    agent: &str,
    case: Option<&Case>,
) -> Result<Request, Stop> {
    let gone = || Ending::new(Reason::PlanStale, "The agent is no longer behind the gate");
    let fronted = gate.fronted.get(agent).ok_or_else(gone)?;
    let agent_task = case.and_then(|case| case.agent_task.as_ref());
    let conversation = conversation::id(gate, turn, agent);
    let question = conversation::questions(gate, &conversation).await?;
    let mut onward = SendMessageRequest::new(turn.message().clone());
    let message = &mut onward.message;
    let number = case.map_or(1, |case| case.outline.number + 1);
    message.message_id = format!("{}-{number}", turn.task_id());
    message.context_id = conversation;
    message.task_id = agent_task.map(|task| task.id.clone()).unwrap_or_default();
    message.reference_task_ids = references(gate, turn, agent).await?;
    onward.metadata = turn.request_metadata().clone();
    onward.configuration.accepted_output_modes = turn.accepted_output_modes().into();
    let Value::Object(arguments) = json::to_value(&onward) else {
        unreachable!("a request is an object")
    };
    let input = input_of(turn.message(), &onward.metadata, question);
    Ok(Request { skill: fronted.skill.clone(), input, claims: Claims::default(), arguments })
}

/// The agent's ids for the tasks that the message refers to. Any that is not one of this caller's
/// tasks at this agent is left out.
async fn references(gate: &Gate, turn: &Turn, agent: &str) -> Result<Vec<String>, Stop> {
    let mut ids = Vec::new();
    for id in &turn.message().reference_task_ids {
        let head = gate.store().head(id).await?.filter(|head| {
            let owner = &head.owner;
            (&*owner.tenant, &*owner.name, &*owner.agent) == (turn.tenant(), turn.owner(), agent)
        });
        if let Some(head) = head {
            let case = records::case::load(gate.store(), &head).await?;
            ids.extend(case.and_then(|case| case.agent_task).map(|task| task.id));
        }
    }
    Ok(ids)
}
