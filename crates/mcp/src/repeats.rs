//! Telling a repeated call from a new one.
//!
//! MCP gives a call no lasting id, and clients send one again when its answer is lost. So each
//! caller's call, named by its tool and arguments, has a record of the A2A message id in use for it.
//! The engine then gives every send of that id the same task.

use std::time::Duration;

use countersign_engine::Engine;
use countersign_engine::store::{RecordWrite, StoreError};
use countersign_gate::agent::OfferedSkill;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Task, TaskState, Timestamp, new_id};
use countersign_trust::Identity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How long after an answer the same call is taken for one whose answer was lost on the way.
/// Clients wait a minute before they give up on one.
const RESEND_WINDOW: Duration = Duration::from_secs(180);
/// How long an ending that the caller has not heard is kept for its next identical call.
const UNHEARD_FOR: Duration = Duration::from_secs(3600);
/// How long a record outlasts its plan's expiry.
const MARGIN: Duration = Duration::from_secs(24 * 3600);
const CALL: &str = "console/call/1/";
const LATEST: &str = "console/latest-change/1/";

/// This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    message_id: String,
    /// When a call first answered with the task's ending.
    told_at: Option<Timestamp>,
}

/// One caller's call of one tool with the same arguments, however often it comes.
pub(super) struct Series<'a> {
    engine: &'a Engine,
    name: String,
    /// The key of the record of when this caller last asked for a change. Unset where a second run
    /// does no harm.
    latest: Option<String>,
    life: Duration,
}

/// The message id in use, and the version of its record.
pub(super) struct Current {
    version: u64,
    entry: Entry,
    pub is_new: bool,
}

impl Current {
    pub fn message_id(&self) -> &str {
        &self.entry.message_id
    }
}

/// Whether a call that finds this ending is the same request, and not a wish to run it again.
fn is_same_request(
    ended_at: Timestamp,
    told_at: Option<Timestamp>,
    guarded: bool,
    last_change: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    // Someone who has gone on to another change has stopped waiting for this one's answer.
    let has_moved_on = |since| last_change.is_some_and(|it| it > since);
    match told_at {
        None => now.since(ended_at) < UNHEARD_FOR,
        Some(told_at) => guarded && now.since(told_at) < RESEND_WINDOW && !has_moved_on(told_at),
    }
}

impl<'a> Series<'a> {
    pub fn new(
        engine: &'a Engine,
        caller: &Identity,
        skill: &OfferedSkill,
        input: &Value,
        expiry: Duration,
    ) -> Self {
        let (key, who) = (engine.key(), (caller.tenant(), caller.name()));
        let latest = (!skill.read_only)
            .then(|| format!("{LATEST}{}", countersign_trust::keyed_digest(key, "caller", &who)));
        Self {
            engine,
            name: countersign_trust::keyed_digest(key, "call", &(who, skill.id, input)),
            latest,
            life: expiry + MARGIN,
        }
    }

    fn put(&self, entry: &Entry, version: u64, life: Duration) -> RecordWrite {
        RecordWrite::put(format!("{CALL}{}", self.name), entry)
            .expecting(version)
            .due(Timestamp::now() + life)
    }

    /// The id to send. With `spent`, that is a later one than it.
    pub async fn current(&self, spent: Option<&Current>) -> Result<Current, StoreError> {
        loop {
            let stored = self.engine.store().record(&format!("{CALL}{}", self.name)).await?;
            let version = match stored.map(|it| it.read::<Entry>()).transpose()? {
                Some((version, entry))
                    if spent.is_none_or(|it| it.message_id() != entry.message_id) =>
                {
                    return Ok(Current { version, entry, is_new: false });
                }
                other => other.map_or(0, |it| it.0),
            };
            let (entry, now) = (
                Entry { message_id: format!("{}/{}", self.name, new_id()), told_at: None },
                Timestamp::now(),
            );
            let noted =
                self.latest.iter().map(|key| RecordWrite::put(key, &now).due(now + RESEND_WINDOW));
            let writes: Vec<_> = noted.chain([self.put(&entry, version, self.life)]).collect();
            match self.engine.store().write_records(&writes, &[]).await {
                Err(StoreError::RecordChanged) => {}
                written => {
                    return written.map(|()| Current { version: version + 1, entry, is_new: true });
                }
            }
        }
    }

    /// Whether the task that an earlier call opened answers this one too.
    pub async fn is_answered_by(&self, current: &Current, task: &Task) -> Result<bool, StoreError> {
        let status = &task.status;
        if current.is_new || !status.state.is_terminal() {
            return Ok(true);
        }
        let latest = match &self.latest {
            Some(key) => self.engine.store().record(key).await?.map(|it| it.read()).transpose()?,
            None => None,
        };
        let may_have_run = status.state != TaskState::Canceled && stated_ran(status) != Some("no");
        let guarded = self.latest.is_some() && may_have_run;
        Ok(is_same_request(
            status.timestamp.unwrap_or_default(),
            current.entry.told_at,
            guarded,
            latest.map(|it| it.1),
            Timestamp::now(),
        ))
    }

    /// Notes that a call has answered with the task's ending.
    pub async fn told(&self, current: Current) {
        if current.entry.told_at.is_none() {
            let entry = Entry { told_at: Some(Timestamp::now()), ..current.entry };
            note(self.engine, self.put(&entry, current.version, RESEND_WINDOW)).await;
        }
    }
}

/// A caller that has asked for an ended task by its id has no call left to send again.
pub(super) async fn close(engine: &Engine, task: &Task) {
    let Some(id) = task.history.first().map(|it| &it.message_id) else { return };
    let key = format!("{CALL}{}", id.split('/').next().unwrap_or_default());
    if let Ok(Some(record)) = engine.store().record(&key).await
        && let Ok((version, Entry { message_id, .. })) = record.read()
        && message_id == *id
    {
        note(engine, RecordWrite::delete(key).expecting(version)).await;
    }
}

/// If this is lost, the next identical call only hears of the old task once more.
async fn note(engine: &Engine, write: RecordWrite) {
    let _ = engine.store().write_records(&[write], &[]).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_the_same_request_until_its_ending_has_surely_been_heard() {
        let at = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        for (told_at, guarded, last_change, now, expected) in [
            (None, false, None, 3599, true),
            (None, true, None, 3600, false),
            (Some(10), true, Some(0), 189, true),
            (Some(10), true, Some(0), 190, false),
            (Some(10), true, Some(11), 12, false),
            (Some(10), false, None, 11, false),
        ] {
            assert_eq!(
                is_same_request(at(0), told_at.map(at), guarded, last_change.map(at), at(now)),
                expected,
                "{told_at:?} {now}"
            );
        }
    }
}
