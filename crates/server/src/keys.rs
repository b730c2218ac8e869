//! The agent's signing keys: made on first start, and kept sealed in the store.

use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::{RecordWrite, Storage, StoreError};
use countersign_trust::{KeyRing, SetupError};
use parking_lot::RwLock;

use crate::ServeError;

const RECORD: &str = "server/keys";
/// How soon a server notices keys that another process has changed.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The keys in a store, for a server or for a command that runs beside one.
pub struct Keys {
    storage: Storage,
    /// With the version of the record that it was read from.
    ring: RwLock<(u64, Arc<KeyRing>)>,
}

impl Keys {
    /// Reads the keys, and makes them if the store has none.
    pub async fn load(storage: Storage) -> Result<Self, ServeError> {
        let keys = Self { storage, ring: RwLock::default() };
        if keys.reload().await?.0 == 0 {
            keys.change(KeyRing::replenish).await?;
        }
        Ok(keys)
    }

    /// The keys as they were last read.
    pub fn ring(&self) -> Arc<KeyRing> {
        self.ring.read().1.clone()
    }

    /// Changes the stored keys. A changed ring signs nothing until it is on disk.
    pub async fn change(
        &self,
        change: impl Fn(&mut KeyRing) -> Result<(), SetupError>,
    ) -> Result<(), ServeError> {
        loop {
            let (version, ring) = self.reload().await?;
            let mut ring = Arc::unwrap_or_clone(ring);
            change(&mut ring).map_err(ServeError::new)?;
            let record = RecordWrite::put(RECORD, &ring.seal(&self.storage.key)).expecting(version);
            match self.storage.store.write_apart(&[record], &[]).await {
                Ok(()) => return self.reload().await.map(drop),
                Err(StoreError::RecordChanged) => {}
                Err(error) => return Err(ServeError::new(error)),
            }
        }
    }

    pub(crate) async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Err(error) = self.reload().await {
                tracing::error!(%error, "the signing keys could not be read again");
            }
        }
    }

    /// The keys, with any that another replica has just made and may already have signed with.
    pub(crate) async fn latest(&self) -> Arc<KeyRing> {
        if self.storage.store.replica().is_some() {
            let _ = tokio::time::timeout(WATCH_INTERVAL, self.reload()).await;
        }
        self.ring()
    }

    async fn reload(&self) -> Result<(u64, Arc<KeyRing>), ServeError> {
        let stored = self.storage.store.record(RECORD).await.map_err(ServeError::new)?;
        let mut held = self.ring.write();
        if let Some(record) = stored.filter(|it| it.version > held.0) {
            let ring = KeyRing::open(record.value.as_str().unwrap_or_default(), &self.storage.key);
            *held = (record.version, Arc::new(ring.map_err(ServeError::new)?));
        }
        Ok(held.clone())
    }
}
