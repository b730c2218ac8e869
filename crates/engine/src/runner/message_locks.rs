//! A lock for each message that is on its way to disk, by its idempotency key.
//!
//! A repeat of the message waits for the lock and then finds the first one's task, so it never
//! starts a second handler.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::store::Fingerprint;

/// The keys that are locked. A key has a token only once somebody waits for it, and the token is
/// canceled when the key is unlocked.
#[derive(Clone, Default)]
pub(super) struct MessageLocks(Arc<Mutex<HashMap<Fingerprint, Option<CancellationToken>>>>);

impl MessageLocks {
    pub async fn lock(&self, key: Fingerprint) -> MessageGuard {
        loop {
            let unlocked = match self.0.lock().entry(key) {
                Entry::Occupied(held) => held.into_mut().get_or_insert_default().clone(),
                Entry::Vacant(free) => {
                    free.insert(None);
                    return MessageGuard { locks: self.clone(), key };
                }
            };
            unlocked.cancelled().await;
        }
    }
}

/// Unlocks its key when it is dropped.
pub(super) struct MessageGuard {
    locks: MessageLocks,
    key: Fingerprint,
}

impl Drop for MessageGuard {
    fn drop(&mut self) {
        if let Some(Some(unlocked)) = self.locks.0.lock().remove(&self.key) {
            unlocked.cancel();
        }
    }
}
