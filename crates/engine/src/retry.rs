//! The delay between tries at a failing store.

use std::time::Duration;

use crate::store::StoreError;

/// How long work that must not be lost waits before it tries the store again.
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Logs a turn's failed call to the store, and sleeps until the next try.
pub(crate) async fn wait_to_retry(error: &StoreError) {
    tracing::error!(%error, "the store failed; the turn will try again");
    tokio::time::sleep(RETRY_DELAY).await;
}
