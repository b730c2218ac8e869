//! Telling a retry from a new request, so that a lost response does not run a change twice.
//!
//! For example, a chat client calls a tool to restart a service. The restart runs, but the response
//! is lost, so the client sends the same call again. It must get the first restart's result. If the
//! user asks for another restart an hour later, the call looks exactly the same, and must run.
//!
//! MCP has no idempotency key, so this module makes one. For each caller, tool and arguments, a
//! record holds an A2A message id, and the engine gives the same task to every send of that id. An
//! identical call reuses the id in three cases, and otherwise gets a new one:
//!
//! 1. The task has not ended.
//! 2. The task ended less than an hour ago, and its outcome has not been reported to the caller.
//! 3. The outcome was first reported less than 3 minutes ago, so that response may have been lost.
//!    This holds only if the task may have changed something, and the caller has not asked for
//!    another change since.
//!
//! Once the caller has fetched the outcome by the task's id, it has no call left to retry, and the
//! record is deleted.
//!
//! At `/mcp/NAME` a call gets the tool's own result, which could not say that it is an earlier
//! call's. So case 3 does not apply there: the record is deleted as the result is handed over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_backend::Wants;
use countersign_engine::Engine;
use countersign_engine::store::{RecordWrite, StoreError};
use countersign_gate::agent::OfferedSkill;
use countersign_gate::evidence::receipt::stated_ran;
use countersign_protocol::{Task, TaskState, Timestamp, new_id};
use countersign_trust::{Identity, keyed_digest, seal, unseal};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How long after an outcome is reported an identical call still counts as a retry. Clients wait a
/// minute before they give up on a response.
const RETRY_WINDOW: Duration = Duration::from_secs(180);
/// How long an outcome that was never reported is kept for the next identical call.
const UNREPORTED_WINDOW: Duration = Duration::from_secs(3600);
/// How long a record outlasts its plan's expiry.
const EXPIRY_MARGIN: Duration = Duration::from_secs(24 * 3600);
const CALL_PREFIX: &str = "console/call/1/";
const EXTRAS_PURPOSE: &str = "extras of an MCP call";
const LAST_CHANGE_PREFIX: &str = "console/latest-change/1/";

/// The record for one caller, tool and arguments. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallRecord {
    message_id: String,
    /// When a response first carried the task's outcome.
    #[serde(rename = "toldAt")]
    reported_at: Option<Timestamp>,
    /// The first call's [`CallOptions`], encrypted, unless it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extras: Option<String>,
}

/// What a call's message holds beside its skill and input. A retry may differ in these, and must
/// still send the first call's message. This is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallOptions {
    pub reason: Option<String>,
    /// Set at `/mcp/NAME`.
    pub wants: Option<Wants>,
}

/// The message ids whose outcomes this process has handed over, and whose records it is still
/// deleting, by their calls' digests.
#[derive(Clone, Default)]
pub(crate) struct HandedOver(Arc<Mutex<HashMap<String, String>>>);

impl HandedOver {
    /// Makes the next identical call a new request. The record is deleted while the response is on
    /// its way, and not before: after a crash between the two, a retry would run the call again.
    pub fn add(&self, engine: &Arc<Engine>, message_id: &str) {
        let (all, store, id) = (self.clone(), engine.clone(), message_id.to_owned());
        self.0.lock().insert(digest_in(&id).into(), id.clone());
        engine.spawn(async move {
            forget_message(&store, &id).await;
            all.0.lock().retain(|_, handed_over| *handed_over != id);
        });
    }
}

fn call_key(digest: &str) -> String {
    format!("{CALL_PREFIX}{digest}")
}

fn digest_in(message_id: &str) -> &str {
    message_id.split('/').next().unwrap_or_default()
}

/// What the store remembers of one caller's identical calls: the same tool, with the same
/// arguments.
pub(crate) struct CallHistory<'a> {
    engine: &'a Engine,
    /// A keyed digest of the caller, the skill and the input.
    digest: String,
    /// The key of the record that says when this caller last asked for any change. `None` for a
    /// read-only skill, where a second run does no harm.
    last_change_key: Option<String>,
    lifetime: Duration,
    extras: CallOptions,
    /// The id of an identical call whose record is about to go.
    handed_over: Option<String>,
}

/// The message id to send, with the version of the record that holds it.
pub(crate) struct MessageId {
    version: u64,
    call: CallRecord,
    /// Whether this call made the id, and so cannot be a retry.
    pub is_new: bool,
}

impl MessageId {
    pub fn as_str(&self) -> &str {
        &self.call.message_id
    }

    pub fn version(&self) -> u64 {
        self.version
    }
}

/// Whether a call whose earlier task has ended is a retry, and not a request to run it again. These
/// are cases 2 and 3 of the module's rule.
fn is_retry(
    ended_at: Timestamp,
    reported_at: Option<Timestamp>,
    may_have_changed: bool,
    last_change: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    // A caller that has asked for another change is no longer waiting for this one's response.
    let has_moved_on = |since| last_change.is_some_and(|changed_at| changed_at > since);
    match reported_at {
        None => now.since(ended_at) < UNREPORTED_WINDOW,
        Some(reported_at) => {
            may_have_changed && now.since(reported_at) < RETRY_WINDOW && !has_moved_on(reported_at)
        }
    }
}

impl<'a> CallHistory<'a> {
    pub fn new(
        engine: &'a Engine,
        caller: &Identity,
        skill: &OfferedSkill,
        input: &Value,
        expiry: Duration,
        extras: CallOptions,
        handed_over: &HandedOver,
    ) -> Self {
        let (key, who) = (engine.key(), (caller.tenant(), caller.name()));
        let last_change_key = (!skill.is_read_only())
            .then(|| format!("{LAST_CHANGE_PREFIX}{}", keyed_digest(key, "caller", &who)));
        let digest = keyed_digest(key, "call", &(who, skill.id(), input));
        let handed_over = handed_over.0.lock().get(&digest).cloned();
        Self {
            engine,
            digest,
            last_change_key,
            lifetime: expiry + EXPIRY_MARGIN,
            extras,
            handed_over,
        }
    }

    /// The extras of the call that made this id.
    pub fn extras_of(&self, id: &MessageId) -> CallOptions {
        let sealed = id.call.extras.as_ref();
        sealed
            .and_then(|sealed| unseal(self.engine.key(), EXTRAS_PURPOSE, sealed).ok())
            .unwrap_or_default()
    }

    fn put(&self, call: &CallRecord, version: u64, lifetime: Duration) -> RecordWrite {
        RecordWrite::put(call_key(&self.digest), call)
            .expecting(version)
            .due(Timestamp::now() + lifetime)
    }

    /// Returns the message id on record. If there is none, or it is `stale`, this stores and
    /// returns a new one.
    pub async fn message_id(&self, stale: Option<&MessageId>) -> Result<MessageId, StoreError> {
        loop {
            let stored = self.engine.store().record(&call_key(&self.digest)).await?;
            let version = match stored.map(|record| record.read::<CallRecord>()).transpose()? {
                Some((version, call))
                    if stale.is_none_or(|stale| stale.as_str() != call.message_id)
                        && self.handed_over.as_ref() != Some(&call.message_id) =>
                {
                    return Ok(MessageId { version, call, is_new: false });
                }
                other => other.map_or(0, |(version, _)| version),
            };
            let message_id = format!("{}/{}", self.digest, new_id());
            let extras = Some(&self.extras).filter(|extras| **extras != CallOptions::default());
            let extras = extras.map(|extras| seal(self.engine.key(), EXTRAS_PURPOSE, extras));
            let call = CallRecord { message_id, reported_at: None, extras };
            let now = Timestamp::now();
            let last_change = self
                .last_change_key
                .iter()
                .map(|key| RecordWrite::put(key, &now).due(now + RETRY_WINDOW));
            let writes: Vec<_> =
                last_change.chain([self.put(&call, version, self.lifetime)]).collect();
            match self.engine.store().write_records(&writes, &[]).await {
                Err(StoreError::RecordChanged) => {}
                written => {
                    written?;
                    // A new record's version depends on what the store has deleted before.
                    let version = self.version_of(&call.message_id).await?;
                    return Ok(MessageId { version, call, is_new: true });
                }
            }
        }
    }

    /// The version of the record, or 0 if it no longer holds this id.
    async fn version_of(&self, message_id: &str) -> Result<u64, StoreError> {
        let record = self.engine.store().record(&call_key(&self.digest)).await?;
        let stored = record.map(|record| record.read::<CallRecord>()).transpose()?;
        Ok(stored
            .filter(|(_, call)| call.message_id == message_id)
            .map_or(0, |(version, _)| version))
    }

    /// Whether `task`, which sending `id` returned, is the answer to this call. False if it belongs
    /// to an earlier call, and this one is a new request.
    pub async fn is_answered_by(&self, id: &MessageId, task: &Task) -> Result<bool, StoreError> {
        let status = &task.status;
        if id.is_new || !status.state.is_terminal() {
            return Ok(true);
        }
        let is_exposed = self.extras.wants.is_some();
        if is_exposed && (status.state == TaskState::Canceled || id.call.reported_at.is_some()) {
            return Ok(false);
        }
        let last_change = match &self.last_change_key {
            Some(key) => {
                self.engine.store().record(key).await?.map(|record| record.read()).transpose()?
            }
            None => None,
        };
        let may_have_run = status.state != TaskState::Canceled && stated_ran(status) != Some("no");
        let may_have_changed = self.last_change_key.is_some() && may_have_run;
        Ok(is_retry(
            status.timestamp.unwrap_or_default(),
            id.call.reported_at,
            may_have_changed,
            last_change.map(|(_, changed_at)| changed_at),
            Timestamp::now(),
        ))
    }

    /// Notes that another call waits for this id's task, which [`is_last_call`] then tells the
    /// earlier ones on any replica.
    pub async fn rejoin(&self, id: &mut MessageId) {
        let write = self.put(&id.call, id.version, self.lifetime);
        if self.engine.store().write_records(&[write], &[]).await.is_ok() {
            id.version = self.version_of(id.as_str()).await.unwrap_or_default();
        }
    }

    /// Records the time at which the task's outcome was first reported to the caller.
    pub async fn mark_reported(&self, id: MessageId) {
        if id.call.reported_at.is_none() && id.version > 0 {
            let call = CallRecord { reported_at: Some(Timestamp::now()), ..id.call };
            write_best_effort(self.engine, self.put(&call, id.version, RETRY_WINDOW)).await;
        }
    }
}

/// Whether no call has rejoined this message's task since the one that left its record at
/// `version`.
pub(crate) async fn is_last_call(engine: &Engine, message_id: &str, version: u64) -> bool {
    let record = engine.store().record(&call_key(digest_in(message_id))).await;
    record.is_ok_and(|record| record.is_some_and(|record| record.version == version))
}

/// The id of the message that opened a task.
pub(crate) fn first_message_id(task: &Task) -> &str {
    task.history.first().map_or("", |message| &message.message_id)
}

/// Deletes the record of the call that opened this task, so that the next identical call runs anew.
/// A caller that has asked for an ended task by its id has no call left to retry.
pub(crate) async fn forget(engine: &Engine, task: &Task) {
    forget_message(engine, first_message_id(task)).await;
}

async fn forget_message(engine: &Engine, id: &str) {
    let key = call_key(digest_in(id));
    if let Ok(Some(record)) = engine.store().record(&key).await
        && let Ok((version, CallRecord { message_id, .. })) = record.read()
        && message_id == id
    {
        write_best_effort(engine, RecordWrite::delete(key).expecting(version)).await;
    }
}

/// Ignores a failed write. At worst, the next identical call gets the old task's outcome once more.
async fn write_best_effort(engine: &Engine, write: RecordWrite) {
    let _ = engine.store().write_records(&[write], &[]).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_a_retry_until_its_outcome_has_surely_been_received() {
        let at = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        for (reported_at, may_have_changed, last_change, now, expected) in [
            (None, false, None, 3599, true),
            (None, true, None, 3600, false),
            (Some(10), true, Some(0), 189, true),
            (Some(10), true, Some(0), 190, false),
            (Some(10), true, Some(11), 12, false),
            (Some(10), false, None, 11, false),
        ] {
            assert_eq!(
                is_retry(
                    at(0),
                    reported_at.map(at),
                    may_have_changed,
                    last_change.map(at),
                    at(now)
                ),
                expected,
                "{reported_at:?} {now}"
            );
        }
    }
}
