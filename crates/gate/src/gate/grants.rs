//! Ending grants before their time.
//!
//! A ruling never lets a lapsed grant serve. Ending it as well keeps it from coming back if the
//! rule or the right does, and tells the audit trail.

use countersign_engine::gate_api::store::StoreError;
use countersign_protocol::Timestamp;
use serde_json::json;

use super::Gate;
use crate::evidence::audit::{AuditRecord, Kind};
use crate::records::grants;
use crate::rules::grants::Grant;

impl Gate {
    /// Ends the grants that have lapsed under the rules in force.
    pub async fn end_lapsed_grants(&self) -> Result<(), StoreError> {
        self.end_grants(None, |grant| grant.lapse(&self.rules())).await
    }

    /// Ends each grant, of one tenant or of all, for which `why` gives a reason.
    pub(crate) async fn end_grants(
        &self,
        tenant: Option<&str>,
        why: impl Fn(&Grant) -> Option<&'static str>,
    ) -> Result<(), StoreError> {
        for stored in grants::all(self.store(), tenant).await? {
            if let Some(why) = why(&stored.grant) {
                self.end_grant(&stored.grant, None, why).await?;
            }
        }
        Ok(())
    }

    /// Once this returns, no intent can be committed under the grant. `by` is whoever revokes it.
    /// Returns the grant as it stood, unless it had ended already.
    pub(crate) async fn end_grant(
        &self,
        grant: &Grant,
        by: Option<&str>,
        why: &str,
    ) -> Result<Option<Grant>, StoreError> {
        while let Some(stored) = grants::reread(self.store(), grant).await? {
            let details = json!({
                "grant": grant.citation(),
                "requester": grant.plan.requester,
                "skill": grant.plan.skill,
                "used": stored.grant.used,
                "why": why,
            });
            let record = AuditRecord::new(Kind::Revocation, Timestamp::now(), details);
            let record = AuditRecord { by: by.map(Into::into), ..record };
            let record = record.in_tenant(&grant.plan.tenant).without_task(&self.storage.key);
            match self.store().write_records(&[stored.delete()], &[record]).await {
                Err(StoreError::RecordChanged) => {}
                written => {
                    written?;
                    tracing::info!(grant = grant.id(), why, "a grant has ended");
                    return Ok(Some(stored.grant));
                }
            }
        }
        Ok(None)
    }
}
