//! How far a request has got, for when the command is cut off.

use countersign_protocol::{AgentCard, SendMessageRequest};

use super::card::deduplicates;
use crate::failure::Failure;

/// What the agent may have received from this command. It is kept outside the exchange, which a
/// timeout or a signal can drop at any point.
#[derive(Default)]
pub enum Outstanding {
    #[default]
    Nothing,
    /// It was sent, and no answer has come.
    Message(Box<SendMessageRequest>),
    Task(String),
}

impl Outstanding {
    pub fn task_id(&self) -> Option<&str> {
        if let Self::Task(id) = self { Some(id) } else { None }
    }

    /// Adds to a failure how to find out what became of the request.
    pub fn explain(&self, failure: Failure, card: &AgentCard) -> Failure {
        let hint = match self {
            _ if failure.advice().is_some() => return failure.about_task(self.task_id()),
            Self::Nothing => return failure,
            Self::Message(_) if !deduplicates(card) => "the agent may have the message, and its \
                card does not promise to recognise a repeat, so a second one may run twice; \
                look for its task with `countersign task list -a AGENT`"
                .into(),
            Self::Message(request) => format!(
                "to find out what happened, send it again with --message-id {}",
                request.message.message_id
            ),
            Self::Task(id) => format!(
                "the task goes on; follow it with `countersign task subscribe {id} -a AGENT`, or \
                 stop it with `countersign task cancel {id} -a AGENT`"
            ),
        };
        failure.hint(hint).about_task(self.task_id())
    }
}
