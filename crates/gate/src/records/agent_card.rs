//! The card that each fronted agent had when the gate last saw it.
//!
//! Every agent that was ever served has a record, so the keys also say where callers have tasks.

use countersign_backend::Info;
use countersign_engine::gate_api::store::{RecordWrite, Store, StoreError};
use countersign_protocol::AgentCard;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "gate/agent/1/";

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Seen {
    /// The agent's settings then. With others, the name may stand for another agent.
    fingerprint: String,
    card: Option<AgentCard>,
}

pub async fn save(
    store: &dyn Store,
    agent: &Info,
    card: Option<&AgentCard>,
) -> Result<(), StoreError> {
    let seen = Seen { fingerprint: agent.fingerprint.clone(), card: card.cloned() };
    store.write_records(&[RecordWrite::put(format!("{PREFIX}{}", agent.name), &seen)], &[]).await
}

pub async fn load(store: &dyn Store, agent: &Info) -> Result<Option<AgentCard>, StoreError> {
    let (_, seen): (_, Seen) =
        super::read_or_default(store, &format!("{PREFIX}{}", agent.name)).await?;
    Ok(seen.card.filter(|_| seen.fingerprint == agent.fingerprint))
}

/// The name of every agent that was ever served from this store.
pub async fn names(store: &dyn Store) -> Result<Vec<String>, StoreError> {
    let keys = store.record_keys(PREFIX, &format!("{PREFIX}{}", char::MAX), 1 << 20).await?;
    Ok(keys.iter().map(|key| key[PREFIX.len()..].into()).collect())
}
