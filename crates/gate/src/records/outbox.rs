//! The outbox: for each follower of a waiting task, an entry that says "this task has changed".
//! `approvals/outbox.rs` delivers them.

use countersign_engine::gate_api::store::RecordWrite;
use countersign_protocol::Timestamp;

const ENTRY: &str = "gate/nudge/1/";
const STATE: &str = "gate/memo/1/";

/// The follower that cancels a fronted agent's task whose question will never be answered.
pub const UNANSWERED_FOLLOWER: &str = "agent/unanswered";
/// The follower that reconsiders a waiting request as time passes.
pub const CLOCK_FOLLOWER: &str = "rules/clock";

/// One follower of one task. It has at most one entry, so changes that come quickly merge.
pub struct Subscription<'a> {
    pub task_id: &'a str,
    pub follower: &'a str,
}

impl<'a> Subscription<'a> {
    /// The subscription that a record is the entry of, if it is an entry.
    pub fn of_entry(key: &'a str) -> Option<Self> {
        let (task_id, follower) = key.strip_prefix(ENTRY)?.split_once('/').unwrap_or_default();
        Some(Self { task_id, follower })
    }

    /// Has the follower called at `due`. The value is when its present run of failures began.
    pub fn entry(&self, failing_since: Option<Timestamp>, due: Timestamp) -> RecordWrite {
        let Self { task_id, follower } = self;
        RecordWrite::put(format!("{ENTRY}{task_id}/{follower}"), &failing_since).due(due)
    }

    /// The key of what the follower remembers of this task, such as the message that it posted.
    pub fn state_key(&self) -> String {
        format!("{STATE}{}/{}", self.task_id, self.follower)
    }
}

/// A supervisor's name as a follower.
pub fn supervisor_follower(name: &str) -> String {
    format!("supervisor/{name}")
}
