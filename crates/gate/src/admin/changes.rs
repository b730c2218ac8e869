//! Auditing what an operator changes of the gate itself: starts, reloads and keys.

use countersign_engine::gate_api::store::OpenStore;
use countersign_protocol::{Timestamp, json};
use countersign_server::{Keys, ServeError};
use countersign_trust::{KeyRing, digest};
use serde_json::{Value, json};

use crate::evidence::audit::{AuditRecord, Kind};
use crate::gate::Gate;

pub enum KeyChange {
    /// The old keys sign beside the new ones until then.
    Rotate(Timestamp),
    Revoke(String),
}

impl Gate {
    /// `config` is the text of the config file, of which only a digest is recorded.
    pub async fn audit_start(&self, config: &str, is_restored: bool) {
        let mut details = self.settings_in_force(config);
        details["version"] = env!("CARGO_PKG_VERSION").into();
        details["restored"] = is_restored.then_some(true).into();
        self.audit_change(Kind::Start, details).await;
    }

    /// `config` is unset if the reload failed.
    pub async fn audit_reload(&self, config: Option<&str>) {
        let details = config.map_or(json!({ "failed": true }), |text| self.settings_in_force(text));
        self.audit_change(Kind::Reload, details).await;
    }

    fn settings_in_force(&self, config: &str) -> Value {
        let config = digest::of_bytes(config.as_bytes());
        json!({ "policy": self.rules().policy_version(), "config": config })
    }

    /// A failure is only logged, so that a right can be taken away while the store is down.
    async fn audit_change(&self, kind: Kind, details: Value) {
        let record = AuditRecord::new(kind, Timestamp::now(), details);
        let stored = record.without_task(&self.storage.key);
        if let Err(error) = self.store().write_records(&[], &[stored]).await {
            tracing::error!(%error, %kind, "this could not be added to the audit trail");
        }
    }
}

/// Changes the signing keys, and audits that in the same commit as done `by` this operator.
pub async fn change_keys(
    storage: &OpenStore,
    keys: &Keys,
    change: KeyChange,
    by: &str,
) -> Result<(), ServeError> {
    let apply = |ring: &mut KeyRing| {
        let (before, now) = (ring.clone(), Timestamp::now());
        let mut details = match &change {
            KeyChange::Rotate(until) => {
                ring.rotate(*until).map(|()| json!({ "overlapUntil": until }))
            }
            KeyChange::Revoke(id) => ring.revoke(id, now).map(|()| json!({ "revoked": id })),
        }?;
        details["made"] = json::to_value(&Vec::from_iter(ring.ids().filter(|id| !before.has(id))));
        Ok(vec![AuditRecord::new(Kind::Keys, now, details).by(by).without_task(&storage.key)])
    };
    keys.change_audited(apply).await
}
