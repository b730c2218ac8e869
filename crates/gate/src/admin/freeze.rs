//! Setting and lifting the freeze. What a freeze does to a request is in `rules/guards.rs`.

use countersign_engine::gate_api::store::{OpenStore, Store, StoreError};
use countersign_protocol::{Timestamp, json};

use crate::evidence::audit::{AuditRecord, Kind};
use crate::records;
use crate::rules::Seats;
pub use crate::rules::guards::Freeze;

/// Checks the seats that a freeze is to add, and writes them as they are shown.
pub fn seats(text: &str) -> Result<String, String> {
    text.parse::<Seats>().map(|seats| seats.to_string())
}

/// The freeze that is in force now.
pub async fn current(store: &dyn Store) -> Result<Option<Freeze>, StoreError> {
    let (_, freeze) = records::freeze::read(store).await?;
    Ok(freeze.filter(|freeze| freeze.is_in_force(Timestamp::now())))
}

/// Sets the freeze, or with `None` lifts it. Once this returns, no intent can get past it.
pub async fn set(storage: &OpenStore, freeze: Option<&Freeze>, by: &str) -> Result<(), StoreError> {
    let kind = if freeze.is_some() { Kind::Freeze } else { Kind::Thaw };
    let audited = AuditRecord::new(kind, Timestamp::now(), json::to_value(&freeze));
    let audited = audited.by(by).without_task(&storage.key);
    storage.store.write_records(&[records::freeze::put(freeze)], &[audited]).await
}
