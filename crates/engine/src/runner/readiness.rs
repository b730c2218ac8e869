//! Whether the store can be used. The probe is a write, because a full disk can still be read.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use countersign_protocol::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::store::{RecordStore, RecordWrite};

const PROBE_KEY: &str = "engine/probe/1";

#[derive(Default)]
pub(super) struct Readiness {
    /// Whether the last try at renewing this replica's lease failed.
    renewal_failed: AtomicBool,
    last_probe: Mutex<Option<Probe>>,
}

#[derive(Clone, Copy)]
struct Probe {
    began: Instant,
    succeeded: bool,
}

impl Readiness {
    /// Notes whether a renewal of the lease failed, and returns whether the one before it did.
    pub fn swap_renewal_failed(&self, failed: bool) -> bool {
        self.renewal_failed.swap(failed, Relaxed)
    }

    /// Probes the store. Callers that arrive during a probe all share the next one.
    pub async fn check(&self, store: &dyn RecordStore) -> bool {
        if self.renewal_failed.load(Relaxed) {
            return false;
        }
        let asked = Instant::now();
        let mut last_probe = self.last_probe.lock().await;
        if let Some(probe) = last_probe.filter(|probe| probe.began >= asked) {
            return probe.succeeded;
        }
        let began = Instant::now();
        let records = [RecordWrite::put(PROBE_KEY, &Timestamp::now())];
        let succeeded = store.write_records(&records, &[]).await.is_ok();
        *last_probe = Some(Probe { began, succeeded });
        succeeded
    }
}
