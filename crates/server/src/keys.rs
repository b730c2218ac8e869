//! The agent's signing keys, which are made on first start and stored encrypted.

use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::{OpenStore, RecordWrite, StoreError};
use countersign_trust::{KeyRing, SetupError};
use parking_lot::RwLock;
use serde_json::Value;

use crate::error::ServeError;

const RECORD_KEY: &str = "server/keys";
/// How soon a server notices keys that another process has changed.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The delays before each retry of a write whose outcome is unknown.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(5),
];

/// The keys in a store, for a server or for a command that runs beside one.
pub struct Keys {
    storage: OpenStore,
    /// The keys, and the version of the record that they were read from. Version 0 means that there
    /// is no record.
    ring: RwLock<(u64, Arc<KeyRing>)>,
}

impl Keys {
    /// Reads the keys, and makes them if the store has none.
    pub async fn load(storage: OpenStore) -> Result<Self, ServeError> {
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

    /// Applies `change` to the stored keys, so that it takes effect once. New keys sign nothing
    /// until they are on disk. An error means that nothing changed, unless its message says that
    /// the change may have been stored.
    pub async fn change(
        &self,
        change: impl Fn(&mut KeyRing) -> Result<(), SetupError>,
    ) -> Result<(), ServeError> {
        self.change_audited(|ring| change(ring).map(|()| Vec::new())).await
    }

    /// Like [`change`](Self::change). The audit records that `change` returns are in its commit.
    pub async fn change_audited(
        &self,
        change: impl Fn(&mut KeyRing) -> Result<Vec<Value>, SetupError>,
    ) -> Result<(), ServeError> {
        let (mut version, mut stored) = self.reload().await?;
        loop {
            let mut ring = KeyRing::clone(&stored);
            let audit = change(&mut ring).map_err(ServeError::new)?;
            if self.write(&ring, version, &audit).await? {
                // The change is committed, so do not report a failed reload: the caller might
                // repeat the change. Use the ring that was just written instead.
                if self.reload().await.is_err() {
                    let mut cached = self.ring.write();
                    if cached.0 == version {
                        cached.1 = Arc::new(ring);
                    }
                }
                return Ok(());
            }
            // The conflict may be with our own write, if its acknowledgement was lost. In that case
            // the store has the keys that we just made. A change that makes no key cannot be
            // recognised this way, but is harmless to apply twice.
            let before = stored;
            (version, stored) = self.reload().await.map_err(in_doubt)?;
            if ring.ids().any(|id| !before.has(id) && stored.has(id)) {
                return Ok(());
            }
        }
    }

    /// Writes the ring if the record still has this version, and returns whether it did.
    async fn write(
        &self,
        ring: &KeyRing,
        version: u64,
        audit: &[Value],
    ) -> Result<bool, ServeError> {
        let write =
            [RecordWrite::put(RECORD_KEY, &ring.seal(&self.storage.key)).expecting(version)];
        let mut retries = 0;
        loop {
            let written = self.storage.store.write_records(&write, audit).await;
            match (written, RETRY_DELAYS.get(retries)) {
                (Ok(()), _) => return Ok(true),
                (Err(StoreError::RecordChanged), _) => return Ok(false),
                (Err(StoreError::Unavailable(_)), Some(&delay)) => tokio::time::sleep(delay).await,
                (Err(error), _) if retries > 0 => return Err(in_doubt(error)),
                (Err(error), _) => return Err(ServeError::new(error)),
            }
            retries += 1;
        }
    }

    /// Keeps reloading the keys, to pick up changes by other processes.
    pub(crate) async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Err(error) = self.reload().await {
                tracing::error!(%error, "the signing keys could not be read again");
            }
        }
    }

    /// The keys, reloaded first if replicas share the store. Another replica may have just made a
    /// key and already signed with it.
    pub(crate) async fn latest(&self) -> Arc<KeyRing> {
        if self.storage.store.replica().is_some() {
            let _ = tokio::time::timeout(WATCH_INTERVAL, self.reload()).await;
        }
        self.ring()
    }

    async fn reload(&self) -> Result<(u64, Arc<KeyRing>), ServeError> {
        let stored = self.storage.store.record(RECORD_KEY).await.map_err(ServeError::new)?;
        let mut cached = self.ring.write();
        if let Some(record) = stored.filter(|record| record.version > cached.0) {
            let ring = KeyRing::open(record.value.as_str().unwrap_or_default(), &self.storage.key);
            *cached = (record.version, Arc::new(ring.map_err(ServeError::new)?));
        }
        Ok(cached.clone())
    }
}

/// The error for a change that may or may not have been committed.
fn in_doubt(cause: impl std::fmt::Display) -> ServeError {
    ServeError::new(format!(
        "{cause}; the change may have been stored, so list the keys before you make it again"
    ))
}
