//! Opening a task for a call, or finding the one that the call repeats.

use countersign_backend::Wants;
use countersign_gate::agent::OfferedSkill;
use countersign_protocol::{Call, Error, ErrorKind, Message, SendMessageRequest, Task, json};
use serde_json::{Value, json};

use crate::context::Context;
use crate::lines::WANTS;
use crate::repeats::{CallHistory, CallOptions, MessageId};

pub(crate) struct Opened<'a> {
    pub task: Task,
    pub history: CallHistory<'a>,
    pub message_id: MessageId,
}

pub(crate) fn unusable(problem: String) -> Error {
    Error::new(ErrorKind::InvalidParams, format!("the arguments cannot be used: {problem}"))
}

fn message(
    skill: &OfferedSkill,
    input: &Value,
    CallOptions { reason, wants }: CallOptions,
) -> Message {
    let mut request = json!({ "skill": skill.id(), "input": input });
    if let Some(reason) = reason {
        request["reason"] = reason.into();
    }
    let mut message = Message::from(request);
    message.metadata.extend(wants.map(|wants| (WANTS.into(), json::to_value(&wants))));
    message
}

/// `wants` is set at `/mcp/NAME`. `before_sending` gets each message id that is about to be sent.
pub(crate) async fn open<'a>(
    context: &'a Context,
    skill: &OfferedSkill,
    input: &Value,
    wants: Option<Wants>,
    mut before_sending: impl FnMut(&str),
) -> Result<Opened<'a>, Error> {
    let Context { shared, caller, request, .. } = context;
    let send = |message| {
        context.call(Call::Send(SendMessageRequest::new(message).return_immediately().into()))
    };
    let extras = CallOptions { reason: request.reason(), wants };
    let asked = message(skill, input, extras.clone());
    if !skill.is_open_to(caller) {
        // Sent only so that the service refuses it, and writes the refusal to the audit trail.
        send(asked.clone()).await?;
    }
    shared.gate.check_request(caller, &asked).map_err(unusable)?;
    let (engine, expiry) = (context.engine(), shared.gate.expiry());
    let history =
        CallHistory::new(engine, caller, skill, input, expiry, extras, &shared.handed_over);
    let mut message_id = history.message_id(None).await?;
    loop {
        before_sending(message_id.as_str());
        let first = message(skill, input, history.extras_of(&message_id));
        let task = send(first.with_id(message_id.as_str())).await?;
        if history.is_answered_by(&message_id, &task).await? {
            return Ok(Opened { task, history, message_id });
        }
        message_id = history.message_id(Some(&message_id)).await?;
    }
}
