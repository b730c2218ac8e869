//! The agent's signing keys: made on first start, and kept sealed in the store.

use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::{OpenStore, RecordWrite, StoreError};
use countersign_trust::{KeyRing, SetupError};
use parking_lot::RwLock;

use crate::ServeError;

const RECORD: &str = "server/keys";
/// How soon a server notices keys that another process has changed.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The pauses before a write whose answer was lost is sent again.
const RESEND_PAUSES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(5),
];

/// The keys in a store, for a server or for a command that runs beside one.
pub struct Keys {
    storage: OpenStore,
    /// With the version of the record that it was read from.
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

    /// Changes the stored keys, once. A changed ring signs nothing until it is on disk. An error
    /// means that nothing changed, unless it says otherwise.
    pub async fn change(
        &self,
        change: impl Fn(&mut KeyRing) -> Result<(), SetupError>,
    ) -> Result<(), ServeError> {
        let (mut version, mut stored) = self.reload().await?;
        loop {
            let mut ring = KeyRing::clone(&stored);
            change(&mut ring).map_err(ServeError::new)?;
            if self.write(&ring, version).await? {
                // The change is made, so a failed read must not look like a reason to repeat it.
                if self.reload().await.is_err() {
                    let mut held = self.ring.write();
                    if held.0 == version {
                        held.1 = Arc::new(ring);
                    }
                }
                return Ok(());
            }
            // The write that came first may be our own, whose answer was lost. Its new keys show
            // that, and a change that makes no key does no harm if it is made twice.
            let before = stored;
            (version, stored) = self.reload().await.map_err(in_doubt)?;
            if ring.ids().any(|id| !before.has(id) && stored.has(id)) {
                return Ok(());
            }
        }
    }

    /// Whether the ring was written. False if the record no longer has this version.
    async fn write(&self, ring: &KeyRing, version: u64) -> Result<bool, ServeError> {
        let write = [RecordWrite::put(RECORD, &ring.seal(&self.storage.key)).expecting(version)];
        let mut resends = 0;
        loop {
            match (self.storage.store.write_records(&write, &[]).await, RESEND_PAUSES.get(resends))
            {
                (Ok(()), _) => return Ok(true),
                (Err(StoreError::RecordChanged), _) => return Ok(false),
                (Err(StoreError::Unavailable(_)), Some(&pause)) => tokio::time::sleep(pause).await,
                (Err(error), _) if resends > 0 => return Err(in_doubt(error)),
                (Err(error), _) => return Err(ServeError::new(error)),
            }
            resends += 1;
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

fn in_doubt(cause: impl std::fmt::Display) -> ServeError {
    ServeError::new(format!(
        "{cause}; the change may have been stored, so list the keys before you make it again"
    ))
}
