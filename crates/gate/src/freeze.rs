//! Stopping every change at once.

use std::fmt;

use countersign_engine::store::{OpenStore, RecordWrite, Store, StoreError};
use countersign_protocol::{Timestamp, json};
use serde::{Deserialize, Serialize};

use crate::approval::Seats;
use crate::audit::{Kind, Record};

/// It is never deleted, so that its version tells every change apart.
pub(crate) const RECORD: &str = "gate/freeze/1";

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The seats that it adds, in place of rejecting.
    pub approval: Option<String>,
}

impl Freeze {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let until = self.until.map(|it| format!(" until {it}")).unwrap_or_default();
        write!(
            f,
            "Changes are frozen{until}{}",
            self.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
        )
    }
}

/// Reads seats, and writes them as they are shown.
pub fn seats(text: &str) -> Result<String, String> {
    text.parse::<Seats>().map(|it| it.to_string())
}

pub(crate) async fn read(store: &dyn Store) -> Result<(u64, Option<Freeze>), StoreError> {
    Ok(store.record(RECORD).await?.map(|it| it.read()).transpose()?.unwrap_or_default())
}

pub async fn current(store: &dyn Store) -> Result<Option<Freeze>, StoreError> {
    Ok(read(store).await?.1.filter(|it| it.is_in_force(Timestamp::now())))
}

/// Sets the freeze, or with `None` lifts it. Once this returns, no intent can get past it.
pub async fn set(storage: &OpenStore, freeze: Option<&Freeze>, by: &str) -> Result<(), StoreError> {
    let kind = if freeze.is_some() { Kind::Freeze } else { Kind::Thaw };
    let record =
        Record::new(kind, Timestamp::now(), json::to_value(&freeze)).by(by).apart(&storage.key);
    storage.store.write_records(&[RecordWrite::put(RECORD, &freeze)], &[record]).await
}
