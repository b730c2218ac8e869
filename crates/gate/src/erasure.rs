//! Erasing what one caller sent and got. Receipts and audit records stay, and still verify.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_engine::store::{Query, RecordWrite, Storage, StoreError, WebhookChange, Write};
use countersign_engine::{Entry, Head, Received};
use countersign_protocol::{Message, TaskStatus, Timestamp};
use serde::Serialize;
use serde_json::json;

use crate::artifacts::stand_in;
use crate::audit::{Kind, Record};
use crate::case::archive_key;
use crate::receipt;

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
    (blank.role, blank.task_id, blank.context_id) =
        (message.role, message.task_id.clone(), message.context_id.clone());
    blank.metadata = ["reason", "ran"]
        .into_iter()
        .filter_map(|name| message.metadata.remove_entry(name))
        .collect();
    *message = blank;
}

fn blank_status(status: &mut TaskStatus) {
    status.message.iter_mut().for_each(blank);
}

/// The log keeps its length, so the numbers of its events stay true.
fn erasure(mut head: Head, mut entries: Vec<Entry>) -> Write {
    for entry in &mut entries {
        match entry {
            Entry::Chunk { artifact, .. } if artifact.artifact_id == receipt::NAME => {}
            Entry::Chunk { artifact, .. } => *artifact = stand_in(&artifact.artifact_id),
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
    (head.erased, head.version, head.terms, head.trace) =
        (true, head.version + 1, Default::default(), None);
    let webhooks = std::mem::take(&mut head.webhooks)
        .into_iter()
        .map(|id| WebhookChange::Remove { id })
        .collect();
    Write {
        records: vec![RecordWrite::delete(archive_key(&head.id))],
        head,
        entries,
        webhooks,
        replaces_log: true,
        ..Write::default()
    }
}

/// Running it again goes on from where it was cut off.
pub async fn erase(
    storage: &Storage,
    tenant: &str,
    caller: &str,
    by: &str,
) -> Result<Erasure, StoreError> {
    let mut query = Query {
        tenant: tenant.into(),
        owner: Some(caller.into()),
        limit: PAGE,
        ..Query::default()
    };
    let mut done = Erasure::default();
    // A task that changes during a pass moves ahead of it, so the next pass looks at what has changed.
    loop {
        let (began, before) = (Timestamp::now(), (done.erased, done.open.len()));
        pass(storage, query.clone(), by, &mut done).await?;
        if query.updated_from.replace(began - CLOCK_SKEW).is_some()
            && before == (done.erased, done.open.len())
        {
            return storage.store.scrub().await.map(|()| done);
        }
    }
}

async fn pass(
    Storage { store, key }: &Storage,
    mut query: Query,
    by: &str,
    done: &mut Erasure,
) -> Result<(), StoreError> {
    while let heads = store.list(query.clone()).await?.heads
        && let Some(last) = heads.last()
    {
        query.after = Some((last.updated(), last.id.clone()));
        for head in heads.into_iter().filter(|it| !it.erased) {
            if !head.state().is_terminal() {
                done.open.insert(head.id);
                continue;
            }
            done.open.remove(&head.id);
            let record = Record::new(
                Kind::Erasure,
                Timestamp::now(),
                json!({ "about": head.id, "caller": head.owner.name }),
            )
            .by(by)
            .in_tenant(&query.tenant);
            let entries = store.log(&head.id, 0, head.seq, usize::MAX).await?;
            store
                .commit(&Write { audit: vec![record.apart(key)], ..erasure(head, entries) })
                .await?;
            done.erased += 1;
        }
    }
    Ok(())
}
