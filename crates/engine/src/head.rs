//! A task's head: all that transitions read. Its size does not grow with the task's log.

use std::collections::{BTreeMap, BTreeSet};

use countersign_protocol::{TaskState, TaskStatus, Terms, Timestamp, TraceContext};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::crashes::Crashes;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whose task it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

/// Why a turn is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Wake {
    /// The client sent a message: the first, or the input that was asked for.
    Message,
    /// The task was paused, and the agent's own code sent it this signal.
    Signal(Value),
    /// The task was paused with [`Outcome::expires_in`](crate::Outcome::expires_in), and the time ran out.
    Expired,
}

/// How far a named side effect got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// Its intent is committed and its result is not.
    Started,
    Done(Value),
}

/// The turn that is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub wake: Wake,
    /// The artifacts that this attempt has written, which a restart withdraws.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: BTreeSet<String>,
    /// Set by an intent. From then on, neither a cancel nor the deadline stops the turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irrevocable: bool,
    /// How many intents of this turn stand. Withdrawing the last one makes it revocable again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub intents: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: Crashes,
    /// The version that an attempt last wrote. It shows whether a commit whose answer was lost landed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported: u64,
}

/// The current state of a task. This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub id: String,
    pub context_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Owner,
    /// Counts commits. Every write is conditional on it.
    pub version: u64,
    /// The number of the log's last entry. Entries count from 1, with no gaps.
    pub seq: u64,
    pub status: TaskStatus,
    /// Counts attempts at turns. Only the latest attempt may write.
    pub epoch: u64,
    /// The entry that holds the message which the handler is answering.
    pub message_seq: u64,
    /// How many messages the client has sent.
    pub messages: usize,
    /// The size of those after the first.
    #[serde(skip_serializing_if = "is_default")]
    pub follow_up_bytes: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Run>,
    /// When a paused task wakes by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// What the handler keeps between turns.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Value,
    /// What the [`CommitHook`](crate::CommitHook) keeps between commits.
    #[serde(skip_serializing_if = "is_default")]
    pub note: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub effects: BTreeMap<String, Effect>,
    #[serde(skip_serializing_if = "is_default")]
    pub terms: Terms,
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Option<TraceContext>,
    /// The ids of the task's push configs.
    #[serde(skip_serializing_if = "is_default")]
    pub webhooks: BTreeSet<String>,
    /// Whether some record lasts only as long as this task.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_records: bool,
    /// The handler answered with a bare message, which is the status message.
    #[serde(skip_serializing_if = "is_default")]
    pub replied: bool,
    /// It answered before anyone saw a task. The row exists only to recognise a repeat.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// An operator has erased its messages and artifacts.
    #[serde(skip_serializing_if = "is_default")]
    pub erased: bool,
}

impl Head {
    pub fn state(&self) -> TaskState {
        self.status.state
    }

    /// When the status was last set.
    pub fn updated(&self) -> Timestamp {
        self.status.timestamp.unwrap_or_default()
    }

    pub fn correlation_id(&self) -> &str {
        match (&*self.terms.correlation_id, &self.trace) {
            ("", Some(trace)) => trace.trace_id(),
            ("", None) => &self.id,
            (given, _) => given,
        }
    }

    pub(crate) fn is_shown_to(&self, owner: &Owner) -> bool {
        self.owner == *owner && !self.hidden
    }

    pub(crate) fn is_irrevocable(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.irrevocable)
    }

    /// The deadline, while it can still end the task.
    pub(crate) fn live_deadline(&self) -> Option<Timestamp> {
        self.terms.deadline.filter(|_| !self.state().is_terminal() && !self.is_irrevocable())
    }

    /// The task's durable timer: when time alone next changes it.
    pub fn timer(&self) -> Option<Timestamp> {
        self.live_deadline().into_iter().chain(self.expires).min()
    }

    /// Whether the attempt with this epoch may still write.
    pub(crate) fn is_run_by(&self, epoch: u64) -> bool {
        self.run.is_some() && self.epoch == epoch
    }
}
