//! The one record that holds every freeze. It is never deleted.

use countersign_engine::gate_api::store::{RecordChange, RecordWrite, Store, StoreError};
use serde::Deserialize;

use crate::rules::freeze::Freeze;

const KEY: &str = "gate/freeze/1";

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Several(Vec<Freeze>),
    /// Store format 1 has one freeze, or null.
    AtMostOne(Option<Freeze>),
}

/// The record's version, and the freezes in it. Some may be over, or may not have begun.
pub async fn read(store: &dyn Store) -> Result<(u64, Vec<Freeze>), StoreError> {
    Ok(match store.record(KEY).await?.map(|record| record.read()).transpose()? {
        Some((version, Stored::Several(freezes))) => (version, freezes),
        Some((version, Stored::AtMostOne(freeze))) => (version, freeze.into_iter().collect()),
        None => (0, Vec::new()),
    })
}

/// Stores these in place of the freezes that were read at `version`.
pub fn replace(version: u64, freezes: &[Freeze]) -> RecordWrite {
    RecordWrite::put(KEY, &freezes).expecting(version)
}

/// Fails the commit that it is in, if a freeze has been set or lifted since `version` was read.
pub fn unchanged(version: u64) -> RecordWrite {
    RecordWrite::new(KEY, RecordChange::Keep).expecting(version)
}
