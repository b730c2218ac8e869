//! The steps that every transition is made of.

use std::sync::Arc;

use countersign_protocol::{Message, Part, Role, TaskState, Timestamp};

use crate::head::Run;
use crate::store::TaskWrite;
use crate::{Entry, Head, Received, Wake};

/// Whether a task may go from one state to another. Going from a state to itself means
/// getting a new status in that state.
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

/// A write that is being drafted, and the time of the transition.
pub(super) struct Draft<'a> {
    pub(super) write: &'a mut TaskWrite,
    pub(super) now: Timestamp,
}

impl Draft<'_> {
    pub(super) fn head(&mut self) -> &mut Head {
        &mut self.write.head
    }

    pub(super) fn append(&mut self, entry: Entry) {
        self.write.head.seq += 1;
        self.write.entries.push(entry);
    }

    pub(super) fn set_status(&mut self, state: TaskState, message: Option<Message>) {
        self.log_status(state, message, None, Vec::new());
    }

    /// The one place where a task's state changes.
    pub(super) fn log_status(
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

    /// Ends the task with one of the engine's own [`reason`](crate::reason) codes.
    pub(super) fn end(&mut self, state: TaskState, reason: &str, text: &str) {
        self.set_status(state, Some(text_message(text).with_metadata("reason", reason)));
    }

    /// Begins a turn under a new epoch. The runner starts an attempt when it commits a new epoch,
    /// and earlier attempts are fenced off by it.
    pub(super) fn start_turn(&mut self, wake: Wake) {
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

/// A text message with no id. It gets one when it is logged, which keeps transitions pure.
pub(super) fn text_message(text: &str) -> Message {
    let mut message = Message::default();
    message.parts.push(Part::text(text));
    message
}
