//! Erasing what one caller sent and got. Receipts and audit records stay, and still verify.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_engine::gate_api::store::{
    OpenStore, RecordWrite, StoreError, TaskQuery, TaskWrite, WebhookChange,
};
use countersign_engine::gate_api::{Entry, Head, Owner, Received};
use countersign_protocol::{Message, TaskStatus, Timestamp};
use serde::Serialize;
use serde_json::json;

use crate::evidence::audit::{AuditRecord, CheckpointId, Kind, TaskChain};
use crate::model::artifacts::{RECEIPT, erased};
use crate::records::case::archive_key;
use crate::records::{agent_card, payload};

const PAGE: usize = 1000;
/// How far a replica's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Default, Serialize)]
pub struct Erasure {
    pub erased: u64,
    /// The tasks that have not ended, and so were left as they are.
    pub open: BTreeSet<String>,
}

fn blank(message: &mut Message) {
    let mut blank = Message::from("[erased]").with_id(&message.message_id);
    blank.role = message.role;
    blank.task_id = message.task_id.clone();
    blank.context_id = message.context_id.clone();
    blank.metadata = ["reason", "ran"]
        .into_iter()
        .filter_map(|name| message.metadata.remove_entry(name))
        .collect();
    *message = blank;
}

fn blank_status(status: &mut TaskStatus) {
    status.message.iter_mut().for_each(blank);
}

/// The write that replaces a task's contents with placeholders, except for its receipt. The log
/// keeps its length, so its events keep their numbers.
fn erasing_write(mut head: Head, mut entries: Vec<Entry>) -> TaskWrite {
    for entry in &mut entries {
        match entry {
            Entry::Chunk { artifact, .. } if artifact.artifact_id == RECEIPT => {}
            Entry::Chunk { artifact, append, .. } => {
                (*artifact, *append) = (erased(&artifact.artifact_id), false)
            }
            Entry::Status { status, received, .. } => {
                blank_status(status);
                if let Some(received) = received {
                    let mut message = received.message.clone();
                    message.metadata.clear();
                    blank(&mut message);
                    *received = Received { message, ..Received::default() }.into();
                }
            }
        }
    }
    blank_status(&mut head.status);
    head.erased = true;
    head.version += 1;
    head.terms = Default::default();
    head.trace = None;
    let webhooks = std::mem::take(&mut head.webhooks)
        .into_iter()
        .map(|id| WebhookChange::Remove { id })
        .collect();
    TaskWrite {
        records: [archive_key(&head.id), payload::key(&head.id)].map(RecordWrite::delete).into(),
        head,
        entries,
        webhooks,
        replaces_log: true,
        ..TaskWrite::default()
    }
}

/// Erases every ended task that `caller` owns in `tenant`, at the gate or at any agent that it has
/// fronted, and audits that as done `by` this operator.
/// If it is interrupted, running it again finishes the job.
pub async fn erase(
    storage: &OpenStore,
    tenant: &str,
    caller: &str,
    by: &str,
) -> Result<Erasure, StoreError> {
    let mut done = Erasure::default();
    for agent in [String::new()].into_iter().chain(agent_card::names(&*storage.store).await?) {
        let owner = Owner { tenant: tenant.into(), name: caller.into(), agent };
        erase_owned(storage, owner, by, &mut done).await?;
    }
    storage.store.scrub().await.map(|()| done)
}

async fn erase_owned(
    storage: &OpenStore,
    owner: Owner,
    by: &str,
    done: &mut Erasure,
) -> Result<(), StoreError> {
    let (key, tenant) = (Some(owner.key()), owner.tenant);
    let mut query = TaskQuery { tenant, owner: key, limit: PAGE, ..TaskQuery::default() };
    // The list is ordered by time of update, so a task that changes during a pass can be missed.
    // Each further pass covers the tasks updated since the last began, until one finds nothing new.
    loop {
        let began = Timestamp::now();
        let before = (done.erased, done.open.len());
        erase_matching(storage, query.clone(), by, done).await?;
        let is_repeat = query.updated_from.replace(began - CLOCK_SKEW).is_some();
        if is_repeat && before == (done.erased, done.open.len()) {
            return Ok(());
        }
    }
}

async fn erase_matching(
    storage: &OpenStore,
    mut query: TaskQuery,
    by: &str,
    done: &mut Erasure,
) -> Result<(), StoreError> {
    while let heads = storage.store.list(query.clone()).await?.heads
        && let Some(last) = heads.last()
    {
        query.after = Some((last.updated(), last.id.clone()));
        for head in heads.into_iter().filter(|head| !head.erased) {
            if !head.state().is_terminal() {
                done.open.insert(head.id);
                continue;
            }
            done.open.remove(&head.id);
            done.erased += u64::from(erase_task(storage, head, by).await?);
        }
    }
    Ok(())
}

/// Erases one task, and adds a record of that to its audit chain. False if the task has been
/// removed or erased in the meantime.
async fn erase_task(
    OpenStore { store, key }: &OpenStore,
    mut head: Head,
    by: &str,
) -> Result<bool, StoreError> {
    loop {
        let details = json!({ "about": head.id, "caller": head.owner.name });
        let record = AuditRecord::new(Kind::Erasure, Timestamp::now(), details).by(by);
        let chain = TaskChain::of(&head)?;
        let entries = store.log(&head.id, 0, head.seq, usize::MAX).await?;
        let mut write = erasing_write(head, entries);
        let newest = store.checkpoint(None).await?.as_ref().map(CheckpointId::of);
        chain.append(&mut write, vec![record], key, newest);
        match store.commit(&write).await {
            Err(StoreError::HeadChanged) => {}
            committed => return committed.map(|()| true),
        }
        match store.head(&write.head.id).await? {
            Some(newer) if !newer.erased => head = newer,
            _ => return Ok(false),
        }
    }
}
