//! A task's head: its current state. Transitions read nothing else, and its size does not grow
//! with the task's log.

use std::collections::{BTreeMap, BTreeSet};

use countersign_protocol::{TaskState, TaskStatus, Terms, Timestamp, TraceContext};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::crashes::Crashes;
use crate::defaults::is_default;

/// The caller that a task belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// The mounted agent that the caller asked. Empty for the server's own. A caller's tasks at one
    /// agent do not exist at another.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: String,
}

impl Owner {
    /// What a store lists and counts the owner's tasks by, within its tenant. No caller's name
    /// begins with `#`.
    pub fn key(&self) -> String {
        match &*self.agent {
            "" => self.name.clone(),
            agent => format!("#{agent}#{}", self.name),
        }
    }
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
    /// The task was paused with [`Outcome::expires_in`](crate::Outcome::expires_in), and the time
    /// ran out.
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
    /// The ids of the artifacts that this attempt has published. They are discarded if the turn
    /// has to run again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: BTreeSet<String>,
    /// Whether the turn has committed an intent. If so, neither a cancel nor the deadline stops it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irrevocable: bool,
    /// How many of this turn's intents have not been withdrawn. At zero it is revocable again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub intents: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: Crashes,
    /// The head's version as of the last commit by one of this turn's attempts. An attempt that got
    /// no response to a commit reads this to learn whether the commit was stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported: u64,
}

/// The current state of a task. This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub id: String,
    pub context_id: String,
    /// Whether the caller named the context, which is otherwise new.
    #[serde(skip_serializing_if = "is_default")]
    pub has_callers_context: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Owner,
    /// Counts commits. Every write is conditional on it.
    pub version: u64,
    /// The number of the log's last entry. Entries count from 1, with no gaps.
    pub seq: u64,
    pub status: TaskStatus,
    /// Counts attempts at turns. It is the fencing token: only the latest attempt may write.
    pub epoch: u64,
    /// The number of the entry with the message that the handler is answering.
    pub message_seq: u64,
    /// How many messages the client has sent.
    pub messages: usize,
    /// The total size of the client's messages after the first.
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
    /// Whether the task has written a record that must be deleted when the task ends.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_records: bool,
    /// Whether the handler answered with a bare message, which is kept as the status message.
    #[serde(skip_serializing_if = "is_default")]
    pub replied: bool,
    /// Whether the handler replied before the client was shown a task. A hidden task is stored only
    /// so that a repeat of its message is recognised.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// Whether an operator has erased the task's messages and artifacts.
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

    /// The task's durable timer: the earlier of its deadline and the end of its pause.
    pub fn timer(&self) -> Option<Timestamp> {
        self.live_deadline().into_iter().chain(self.expires).min()
    }

    /// Whether the attempt with this epoch may still write.
    pub(crate) fn is_run_by(&self, epoch: u64) -> bool {
        self.run.is_some() && self.epoch == epoch
    }
}
