//! The agent's signing keys: made on first start, and kept sealed in the store.

use std::sync::Arc;

use countersign_engine::store::{RecordWrite, Storage};
use countersign_trust::{KeyError, KeyRing};
use parking_lot::RwLock;

use crate::ServeError;

const RECORD: &str = "server/keys";

pub(crate) struct Keys {
    storage: Storage,
    ring: RwLock<Arc<KeyRing>>,
    /// The stored record's version. Holding it puts changes in a row.
    version: tokio::sync::Mutex<u64>,
}

impl Keys {
    pub async fn load(storage: Storage) -> Result<Self, ServeError> {
        let stored = storage.store.record(RECORD).await.map_err(ServeError::new)?;
        let (ring, version) = match &stored {
            Some(record) => (
                KeyRing::open(record.value.as_str().unwrap_or_default(), &storage.key),
                record.version,
            ),
            None => (KeyRing::generate(), 0),
        };
        let keys = Self {
            storage,
            ring: RwLock::new(Arc::new(ring.map_err(ServeError::new)?)),
            version: version.into(),
        };
        if stored.is_none() {
            keys.change(|_| Ok(())).await?;
        }
        Ok(keys)
    }

    pub fn ring(&self) -> Arc<KeyRing> {
        self.ring.read().clone()
    }

    /// A changed ring signs nothing until it is on disk.
    pub async fn change(
        &self,
        change: impl FnOnce(&mut KeyRing) -> Result<(), KeyError>,
    ) -> Result<(), ServeError> {
        let mut version = self.version.lock().await;
        let mut ring = KeyRing::clone(&self.ring());
        change(&mut ring).map_err(ServeError::new)?;
        let value = ring.seal(&self.storage.key).into();
        let record = RecordWrite {
            key: RECORD.into(),
            value,
            expected: Some(*version),
            until_task_ends: false,
        };
        self.storage.store.put_record(record).await.map_err(ServeError::new)?;
        *version += 1;
        *self.ring.write() = Arc::new(ring);
        Ok(())
    }
}
