//! Delivers the outbox to those who follow waiting requests: chat, webhooks and supervising agents.
//!
//! A task's commit leaves an entry for each follower. The entry says only that the task has
//! changed. The follower then reads the task as it is by now and catches up, so nothing is lost or
//! out of order, however many entries merge. Each follower of each task is tried, and fails, on its
//! own.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use countersign_engine::gate_api::store::{DueRecord, RecordWrite, StoreError};
use countersign_protocol::Timestamp;
use countersign_server::next_retry_at;
use serde_json::Value;

use super::service::Approvals;
use crate::records::outbox::Subscription;

const MAX_UNDER_WAY: usize = 256;

#[async_trait]
pub trait Follower: Send + Sync {
    /// Does what the task's present state calls for. It returns when to be called again even if the
    /// task does not change, as for a reminder. An error is retried with backoff.
    ///
    /// `state` is the follower's own memory of this task. It is stored even after an error. After a
    /// crash, the same call may be made twice.
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        state: &mut Value,
    ) -> Result<Option<Timestamp>, String>;
}

/// By name: those in `Settings::notifier_tenants`, and
/// [`supervisor_follower`](super::supervisor_follower).
pub type Followers = BTreeMap<String, Arc<dyn Follower>>;

/// Runs until it is dropped.
///
/// It also deletes every other record that falls due. That is how console sessions, and the records
/// of idle targets and guards, expire.
pub async fn run(approvals: Approvals, followers: Followers) {
    let followers = Arc::new(followers);
    let job = |DueRecord { key, version, .. }| {
        let (approvals, followers) = (approvals.clone(), followers.clone());
        async move {
            let done = match Subscription::of_entry(&key) {
                Some(subscription) => {
                    deliver(&approvals, &followers, subscription, &key, version).await
                }
                None => {
                    let delete = RecordWrite::delete(key).expecting(version);
                    approvals.gate.store().write_records(&[delete], &[]).await
                }
            };
            match done {
                Err(StoreError::RecordChanged) => Ok(()),
                done => Ok(done?),
            }
        }
    };
    approvals.tasks.for_each_due_record(MAX_UNDER_WAY, job).await;
}

/// `key` and `version` are those of the entry that fell due.
async fn deliver(
    approvals: &Approvals,
    followers: &Followers,
    subscription: Subscription<'_>,
    key: &str,
    version: u64,
) -> Result<(), StoreError> {
    let (store, state_key) = (approvals.gate.store(), subscription.state_key());
    let Subscription { task_id, follower: name } = subscription;
    let Some(entry) = store.record(key).await?.filter(|entry| entry.version == version) else {
        // Another replica has delivered it since.
        return Ok(());
    };
    let followed = match followers.get(name) {
        Some(follower) => store.head(task_id).await?.map(|head| (follower, head.state())),
        None => None,
    };
    let Some((follower, task_state)) = followed else {
        // The follower is no longer in the config, or the task has been removed.
        let deletes = [RecordWrite::delete(key).expecting(version), RecordWrite::delete(state_key)];
        return store.write_records(&deletes, &[]).await;
    };
    let (_, failing_since): (_, Option<Timestamp>) = entry.read()?;
    let stored = store.record(&state_key).await?;
    let (state_version, mut state) =
        stored.map(|record| (record.version, record.value)).unwrap_or_default();

    let next = match follower.catch_up(approvals, task_id, &mut state).await {
        Ok(again) => again.map(|at| subscription.entry(None, at)),
        Err(cause) => {
            let (now, since) = (Timestamp::now(), failing_since.unwrap_or_else(Timestamp::now));
            let retry = next_retry_at(since, now);
            tracing::warn!(task = task_id, to = name, ?cause, ?retry, "a notification failed");
            retry.map(|at| subscription.entry(Some(since), at))
        }
    };

    let keep_state = RecordWrite::put(&state_key, &state).expecting(state_version);
    let state_write = if state.is_null() || task_state.is_terminal() && next.is_none() {
        RecordWrite::delete(state_key).expecting(state_version)
    } else {
        keep_state.clone()
    };
    let entry_write = next.unwrap_or(RecordWrite::delete(key)).expecting(version);
    match store.write_records(&[entry_write, state_write], &[]).await {
        // The task has changed meanwhile. Its new entry stays, and will need the state.
        Err(StoreError::RecordChanged) => store.write_records(&[keep_state], &[]).await,
        written => written,
    }
}
