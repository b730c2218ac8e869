//! The freeze's one record. It is never deleted: lifting the freeze stores null.

use countersign_engine::gate_api::store::{RecordChange, RecordWrite, Store, StoreError};

use crate::rules::guards::Freeze;

const KEY: &str = "gate/freeze/1";

/// The record's version, and the freeze in it, which may have run out.
pub async fn read(store: &dyn Store) -> Result<(u64, Option<Freeze>), StoreError> {
    super::read_or_default(store, KEY).await
}

pub fn put(freeze: Option<&Freeze>) -> RecordWrite {
    RecordWrite::put(KEY, &freeze)
}

/// Fails the commit that it is in, if the freeze has been set or lifted since `version` was read.
pub fn unchanged(version: u64) -> RecordWrite {
    RecordWrite::new(KEY, RecordChange::Keep).expecting(version)
}
