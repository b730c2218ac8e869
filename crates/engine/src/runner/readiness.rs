//! Whether the store can be used. Only a write shows that: a full disk can still be read.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use countersign_protocol::Timestamp;

use super::Engine;
use crate::store::RecordWrite;

const PROBE: &str = "engine/probe/1";

/// When the last probe began, and whether it landed.
pub(super) type LastProbe = tokio::sync::Mutex<Option<(Instant, bool)>>;

impl Engine {
    /// Whether the store takes a write, and a replica holds its lease. Those who ask while a probe
    /// is under way share the next one.
    pub async fn has_store(&self) -> bool {
        if self.is_cut_off.load(Relaxed) {
            return false;
        }
        let asked = Instant::now();
        let mut last = self.last_probe.lock().await;
        if let Some((_, landed)) = last.filter(|(began, _)| *began >= asked) {
            return landed;
        }
        let (began, probe) = (Instant::now(), [RecordWrite::put(PROBE, &Timestamp::now())]);
        last.insert((began, self.store.write_records(&probe, &[]).await.is_ok())).1
    }
}
