//! The lifecycle. Each transition is pure: it changes a draft, and reads no clock, store or id source.
//!
//! A transition that returns an error has changed nothing.

mod cancel;
mod message;
mod report;
mod wake;
mod webhook;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use countersign_protocol::{Error, Message, Part, Role, TaskState, Timestamp};
use serde_json::Value;

pub use self::message::open;
pub use self::report::Report;
pub(crate) use self::report::{Answer, report};
use crate::head::Run;
use crate::store::Write;
use crate::{Entry, Head, Received, Wake};

/// Whether a task may go from one state to another. Staying in an open state is a new status.
pub fn is_valid(from: TaskState, to: TaskState) -> bool {
    use TaskState::*;
    match from {
        Unspecified => to == Submitted,
        Submitted => to == Working,
        Working => matches!(
            to,
            Working | InputRequired | AuthRequired | Completed | Failed | Canceled | Rejected
        ),
        InputRequired => matches!(to, Working | Failed | Canceled),
        AuthRequired => matches!(to, AuthRequired | Working | Failed | Canceled),
        _ => false,
    }
}

/// Something that happens to a task from outside its turn.
#[derive(Clone, Debug)]
pub enum Command {
    /// The client sent another message.
    Receive {
        received: Box<Received>,
        max_messages: usize,
        max_bytes: usize,
    },
    Cancel,
    /// Wakes a task that waits for authorization, and may replace its saved state.
    Signal {
        signal: Value,
        saved: Option<Value>,
    },
    /// Changes what a task that waits for authorization says and keeps, without waking it.
    Amend {
        message: Message,
        saved: Value,
    },
    /// The task's timer may be due.
    Tick,
    /// The attempt with this epoch has stopped in good order, and did not die with its process.
    HandOver {
        epoch: u64,
    },
    /// Nothing runs the attempt with this epoch any more.
    Resume {
        epoch: u64,
    },
    /// Fails a task whose stored state may be out of date, so that it can never run.
    Abandon {
        message: Message,
    },
    PutWebhook {
        id: String,
        sealed: String,
        max_webhooks: usize,
    },
    RemoveWebhook {
        id: String,
    },
}

/// Applies a command to a draft: the head as it was read, with the changes so far.
pub fn apply(draft: &mut Write, command: &Command, now: Timestamp) -> Result<(), Error> {
    let mut task = Draft { write: draft, now };
    match command {
        Command::Receive { received, max_messages, max_bytes } => {
            task.receive(received, *max_messages, *max_bytes)?
        }
        Command::Cancel => task.cancel()?,
        Command::Signal { signal, saved } => task.signal(signal, saved.as_ref())?,
        Command::Amend { message, saved } => task.amend(message, saved)?,
        Command::Tick => task.tick(),
        Command::HandOver { epoch } => task.hand_over(*epoch),
        Command::Resume { epoch } => task.resume(*epoch),
        Command::Abandon { message } => task.abandon(message),
        Command::PutWebhook { id, sealed, max_webhooks } => {
            task.put_webhook(id, sealed, *max_webhooks)?
        }
        Command::RemoveWebhook { id } => task.remove_webhook(id),
    }
    Ok(())
}

struct Draft<'a> {
    write: &'a mut Write,
    now: Timestamp,
}

impl Draft<'_> {
    fn head(&mut self) -> &mut Head {
        &mut self.write.head
    }

    fn append(&mut self, entry: Entry) {
        self.write.head.seq += 1;
        self.write.entries.push(entry);
    }

    fn set_status(&mut self, state: TaskState, message: Option<Message>) {
        self.log_status(state, message, None, Vec::new());
    }

    /// The one place where a task's state changes.
    fn log_status(
        &mut self,
        state: TaskState,
        message: Option<Message>,
        received: Option<Arc<Received>>,
        discarded: Vec<String>,
    ) {
        let head = &mut self.write.head;
        assert!(is_valid(head.state(), state), "a task cannot go from {} to {state}", head.state());
        let message = message.map(|mut message| {
            (message.task_id, message.context_id) = (head.id.clone(), head.context_id.clone());
            message.role = Role::Agent;
            if message.message_id.is_empty() {
                message.message_id = format!("{}-{}", head.id, head.seq + 1);
            }
            message
        });
        // A clock that steps back must not reorder a task's statuses.
        head.status = countersign_protocol::status_at(state, message, self.now.max(head.updated()));
        if state.is_settled() {
            head.run = None;
        }
        if !state.is_paused() {
            head.expires = None;
        }
        if state.is_terminal() {
            self.write.last_saved = head.saved.take();
            head.effects.clear();
        }
        let status = head.status.clone();
        self.append(Entry::Status { status, received, discarded });
    }

    /// Ends the task for a reason of the engine's own.
    fn end(&mut self, state: TaskState, reason: &str, text: &str) {
        self.set_status(state, Some(words(text).with_metadata("reason", reason)));
    }

    /// A new epoch is what makes the runner start a turn, and what shuts earlier attempts out.
    fn start_turn(&mut self, wake: Wake) {
        self.head().epoch += 1;
        self.head().run = Some(Run {
            wake,
            artifacts: Default::default(),
            irrevocable: false,
            intents: 0,
            crashes: Default::default(),
            reported: 0,
        });
    }
}

/// A message that gets its id when it is logged.
fn words(text: &str) -> Message {
    let mut message = Message::default();
    message.parts.push(Part::text(text));
    message
}
