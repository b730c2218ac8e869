//! The durable outbox for those who follow waiting requests: people's chat, and supervising agents.
//!
//! A task's commit leaves a nudge for each follower. The follower then reads the task as it is by
//! now and catches up, so nothing is lost or out of order however many nudges merge. Each pair of
//! follower and task has one attempt under way, and its troubles are its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use countersign_engine::store::{DueRecord, RecordWrite, StoreError};
use countersign_engine::{Head, Job};
use countersign_protocol::Timestamp;
use countersign_server::next_attempt;
use serde_json::Value;

use crate::approval::Desk;
use crate::case::Case;
use crate::{Gate, supervisor};

const NUDGE: &str = "gate/nudge/1/";
const MEMO: &str = "gate/memo/1/";
const MAX_UNDER_WAY: usize = 256;

#[async_trait]
pub trait Follower: Send + Sync {
    /// Does what the task's present state calls for, and says when to be called again unprompted.
    /// `memo` is kept for the next call, even after an error. It may be run twice after a crash.
    async fn catch_up(
        &self,
        desk: &Desk,
        task_id: &str,
        memo: &mut Value,
    ) -> Result<Option<Timestamp>, String>;
}

/// By the names in `Settings::audiences`.
pub type Followers = BTreeMap<String, Arc<dyn Follower>>;

/// A nudge holds the time since when its attempts have been failing.
fn nudge(lane: &str, failing_since: Option<Timestamp>, due: Timestamp) -> RecordWrite {
    RecordWrite::put(format!("{NUDGE}{lane}"), &failing_since).due(due)
}

pub(crate) fn nudges(
    gate: &Gate,
    head: &Head,
    case: Option<&Case>,
    now: Timestamp,
) -> Vec<RecordWrite> {
    let tenant = &head.owner.tenant;
    let people =
        gate.audiences.iter().filter(|(_, it)| *it == tenant).map(|(name, _)| name.clone());
    let agents = gate.supervisors.values().filter(|it| {
        it.identity.tenant() == tenant
            && case.is_some_and(|case| it.skills.contains(&case.outline.skill))
    });
    people
        .chain(agents.map(supervisor::follower_name))
        .map(|name| nudge(&format!("{}/{name}", head.id), None, now))
        .collect()
}

/// Runs until it is dropped. A due record that is no follower's nudge has had its time, and goes.
pub async fn run(desk: Desk, mut followers: Followers) {
    followers.extend(supervisor::followers(&desk.gate));
    let (followers, engine) = (Arc::new(followers), &desk.engine);
    let piece = |DueRecord { at, key, version }| {
        let (desk, followers, name) = (desk.clone(), followers.clone(), key.clone());
        let attempt = async move {
            let done = match key.strip_prefix(NUDGE) {
                Some(lane) => attempt(&desk, &followers, &key, lane, version).await,
                None => expire(&desk, &key, version).await,
            };
            match done {
                Err(StoreError::RecordChanged) => Ok(()),
                done => Ok(done?),
            }
        };
        Job { name, due: at, attempt }
    };
    let earliest = |limit| async move {
        Ok(engine.store().due_records(limit).await?.into_iter().map(piece).collect())
    };
    engine.run_due_jobs(MAX_UNDER_WAY, engine.due_records(), earliest).await;
}

/// The console's sessions, and the records of idle targets and guards, end this way.
async fn expire(desk: &Desk, key: &str, version: u64) -> Result<(), StoreError> {
    desk.engine.store().write_records(&[RecordWrite::delete(key).expecting(version)], &[]).await
}

/// `version` is the one that was due. Another replica may have seen to it since.
async fn attempt(
    desk: &Desk,
    followers: &Followers,
    key: &str,
    lane: &str,
    version: u64,
) -> Result<(), StoreError> {
    let store = desk.engine.store();
    let ((task_id, name), memo_key) =
        (lane.split_once('/').unwrap_or_default(), format!("{MEMO}{lane}"));
    let Some(nudged) = store.record(key).await?.filter(|it| it.version == version) else {
        return Ok(());
    };
    let followed = match followers.get(name) {
        Some(follower) => {
            store.head(task_id).await?.map(|head| (follower, head.state().is_terminal()))
        }
        None => None,
    };
    let Some((follower, had_ended)) = followed else {
        return store
            .write_records(
                &[RecordWrite::delete(key).expecting(version), RecordWrite::delete(memo_key)],
                &[],
            )
            .await;
    };
    let (_, failing_since): (_, Option<Timestamp>) = nudged.read()?;
    let (memo_version, mut memo) =
        store.record(&memo_key).await?.map(|it| (it.version, it.value)).unwrap_or_default();
    let next = match follower.catch_up(desk, task_id, &mut memo).await {
        Ok(again) => again.map(|at| nudge(lane, None, at)),
        Err(cause) => {
            let (now, since) = (Timestamp::now(), failing_since.unwrap_or_else(Timestamp::now));
            let retry = next_attempt(since, now);
            tracing::warn!(task = task_id, to = name, ?cause, ?retry, "a notification failed");
            retry.map(|at| nudge(lane, Some(since), at))
        }
    };
    let kept = RecordWrite::put(&memo_key, &memo).expecting(memo_version);
    let memo = if had_ended && next.is_none() {
        RecordWrite::delete(memo_key).expecting(memo_version)
    } else {
        kept.clone()
    };
    match store
        .write_records(&[next.unwrap_or(RecordWrite::delete(key)).expecting(version), memo], &[])
        .await
    {
        // The task has changed meanwhile, and its new nudge stays.
        Err(StoreError::RecordChanged) => store.write_records(&[kept], &[]).await,
        written => written,
    }
}
