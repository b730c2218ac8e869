//! The tools that a backend had when the gate last listed them.

use countersign_backend::{Tool, ToolList};
use countersign_engine::gate_api::store::{RecordWrite, Store, StoreError};

fn key(fingerprint: &str) -> String {
    format!("gate/tools/1/{fingerprint}")
}

pub async fn save(store: &dyn Store, fingerprint: &str, tools: &[Tool]) -> Result<(), StoreError> {
    store.write_records(&[RecordWrite::put(key(fingerprint), &tools)], &[]).await
}

/// `None` if there is no list, or it cannot be read.
pub async fn load(store: &dyn Store, fingerprint: &str) -> Option<ToolList> {
    let tools: Option<Vec<Tool>> = super::read_or_default(store, &key(fingerprint)).await.ok()?.1;
    tools.map(ToolList::from_iter)
}
