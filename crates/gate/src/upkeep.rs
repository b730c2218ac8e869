//! What a serving gate does to its store in the background, at its start and when its rules change.

use std::time::Duration;

use countersign_engine::store::{RecordWrite, StoreError};
use countersign_protocol::Timestamp;

use crate::approval::Desk;
use crate::target::{self, History};
use crate::{Gate, guard};

/// Present once every target's and guard's record has a time at which it goes.
const ALL_EXPIRE: &str = "gate/expiring/1";
/// For the counts of a guard that is no longer in the config.
const UNKNOWN_GUARD: Duration = Duration::from_secs(400 * 24 * 3600);
const BATCH: usize = 256;

/// Runs until it is dropped.
pub async fn run(desk: Desk) {
    if let Err(error) = expire_old_records(&desk.gate).await {
        tracing::warn!(%error, "old records of targets and guards are kept until the next start");
    }
    loop {
        desk.file_by_todays_rules().await;
        desk.gate.reloaded.notified().await;
    }
}

/// Store format 1 kept these records for ever.
async fn expire_old_records(gate: &Gate) -> Result<(), StoreError> {
    let store = &gate.storage.store;
    if store.record(ALL_EXPIRE).await?.is_some() {
        return Ok(());
    }
    for prefix in [target::RECORDS, guard::RECORDS] {
        let (mut after, before) = (prefix.to_owned(), format!("{prefix}{}", char::MAX));
        while let keys = store.record_keys(&after, &before, BATCH).await?
            && let Some(last) = keys.last()
        {
            futures_util::future::try_join_all(keys.iter().map(|key| expire(gate, key))).await?;
            after.clone_from(last);
        }
    }
    store.write_records(&[RecordWrite::put(ALL_EXPIRE, &())], &[]).await
}

async fn expire(gate: &Gate, key: &str) -> Result<(), StoreError> {
    let Some(record) = gate.storage.store.record(key).await? else { return Ok(()) };
    let write = RecordWrite::put(key, &record.value).expecting(record.version);
    let lifetime = if key.starts_with(target::RECORDS) {
        record.read::<History>()?.1.lifetime(gate)
    } else {
        gate.guards.iter().find_map(|guard| guard.lifetime_of(key)).unwrap_or(UNKNOWN_GUARD)
    };
    match gate.storage.store.write_records(&[write.due(Timestamp::now() + lifetime)], &[]).await {
        // Whoever wrote it meanwhile gave it its time.
        Err(StoreError::RecordChanged) => Ok(()),
        written => written,
    }
}
