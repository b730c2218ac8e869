//! What the gate keeps in the store, a file for each kind of record. Every key starts with `gate/`.
//!
//! Most functions here return writes and do not make them, so that the caller can put them in a
//! task's commit. A write that `expects` a version is a compare-and-swap.

pub mod agent_card;
pub mod call_result;
pub mod case;
pub mod conversation;
pub mod freeze;
pub mod grants;
pub mod guard_counts;
pub mod inbox;
pub mod outbox;
pub mod payload;
pub mod repeats;
pub mod target;
pub mod tool_list;

use countersign_engine::gate_api::store::{Store, StoreError};
use serde::de::DeserializeOwned;

/// A record's version and value. One that does not exist has version 0 and the default value.
async fn read_or_default<T: DeserializeOwned + Default>(
    store: &dyn Store,
    key: &str,
) -> Result<(u64, T), StoreError> {
    let record = store.record(key).await?;
    Ok(record.map(|record| record.read()).transpose()?.unwrap_or_default())
}
