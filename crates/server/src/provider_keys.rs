//! Identity providers' latest keys, in the store. They are sealed, so that someone who can write
//! the database cannot add a key of their own.

use async_trait::async_trait;
use countersign_engine::store::{OpenStore, RecordWrite};
use countersign_trust::oidc::KeyMemory;
use countersign_trust::{KeySet, digest, seal, unseal};

pub(crate) struct ProviderKeys(pub OpenStore);

fn record_key(issuer: &str) -> String {
    format!("server/provider-keys/1/{}", digest::of(&issuer))
}

#[async_trait]
impl KeyMemory for ProviderKeys {
    async fn load(&self, issuer: &str) -> Option<KeySet> {
        let key = record_key(issuer);
        let record = self.0.store.record(&key).await.ok()??;
        unseal(&self.0.key, &key, record.value.as_str()?).ok()
    }

    async fn save(&self, issuer: &str, keys: &KeySet) {
        if self.load(issuer).await.as_ref() == Some(keys) {
            return;
        }
        let key = record_key(issuer);
        let write = RecordWrite::put(&key, &seal(&self.0.key, &key, keys));
        if let Err(error) = self.0.store.write_records(&[write], &[]).await {
            tracing::warn!(%error, "an identity provider's keys could not be stored");
        }
    }
}
