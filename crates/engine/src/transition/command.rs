//! Changes to a task from outside its turn.

use countersign_protocol::{Error, Message, Timestamp};
use serde_json::Value;

use super::draft::Draft;
use crate::Received;
use crate::store::TaskWrite;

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
    /// Replaces the status message and saved state of a task that waits for authorization, without
    /// waking it.
    Amend {
        message: Message,
        saved: Value,
    },
    /// Fires the task's timer, if it is due.
    Tick,
    /// Notes that the attempt with this epoch stopped cleanly, so that it is not counted as a
    /// crash.
    HandOver {
        epoch: u64,
    },
    /// Starts a new attempt at the turn, because the one with this epoch is no longer running.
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

/// Applies a command to a draft, which holds the head as it was read and any changes since.
pub fn apply(draft: &mut TaskWrite, command: &Command, now: Timestamp) -> Result<(), Error> {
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
