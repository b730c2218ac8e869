//! A client's messages: the first opens a task, and later ones continue it.

use std::sync::Arc;

use countersign_protocol::{Error, ErrorKind, TaskState, Timestamp, json};

use super::draft::Draft;
use crate::store::TaskWrite;
use crate::{Head, Received, Wake};

/// Starts a task from its first message. `head` holds its ids, owner and terms.
pub fn open(head: Head, received: Received, now: Timestamp) -> TaskWrite {
    let mut write = TaskWrite { head, ..TaskWrite::default() };
    let mut task = Draft { write: &mut write, now };
    task.start_turn_for(received, TaskState::Submitted);
    task.set_status(TaskState::Working, None);
    write
}

impl Draft<'_> {
    pub(super) fn receive(
        &mut self,
        received: &Received,
        max_messages: usize,
        max_bytes: usize,
    ) -> Result<(), Error> {
        let head = &self.write.head;
        let context = &received.message.context_id;
        if !context.is_empty() && *context != head.context_id {
            return Err(Error::invalid_field(
                "message.contextId",
                "it is not the context of the task that `taskId` names",
            ));
        }
        let refuse = |problem| Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        let bytes = head.follow_up_bytes + json::to_string(received).len();
        match head.state() {
            state if state.is_terminal() => refuse(format!(
                "the task is {state}; send a message without `taskId` to start a new one"
            )),
            _ if head.messages >= max_messages => refuse(format!(
                "the task has reached the limit of {max_messages} messages; start a new one"
            )),
            _ if bytes > max_bytes => Err(json::too_large("the task's history", max_bytes)),
            TaskState::InputRequired => {
                self.head().follow_up_bytes = bytes;
                self.start_turn_for(received.clone(), TaskState::Working);
                Ok(())
            }
            // The message joins the history and wakes nothing: a client cannot authorize itself.
            TaskState::AuthRequired => {
                self.head().follow_up_bytes = bytes;
                let received = self.stamp(received.clone());
                let prompt = self.head().status.message.clone();
                self.log_status(TaskState::AuthRequired, prompt, Some(received), Vec::new());
                Ok(())
            }
            _ => refuse(
                "the task is running; send the message once it asks for input, or cancel it".into(),
            ),
        }
    }

    /// Logs a message, and begins the turn that answers it.
    fn start_turn_for(&mut self, received: Received, state: TaskState) {
        let received = self.stamp(received);
        self.log_status(state, None, Some(received), Vec::new());
        self.head().message_seq = self.head().seq;
        self.start_turn(Wake::Message);
    }

    /// Counts a message, and fills in its task's ids.
    fn stamp(&mut self, mut received: Received) -> Arc<Received> {
        let head = self.head();
        head.messages += 1;
        (received.message.task_id, received.message.context_id) =
            (head.id.clone(), head.context_id.clone());
        Arc::new(received)
    }
}
