//! Grants, a record each. It is deleted when its time is up, or when the grant is ended early.
//!
//! A use is counted in the commit of its call's intent, on condition that the record is as the
//! ruling read it. So racing requests cannot overspend a grant, and none gets past a revocation.

use countersign_engine::gate_api::store::{RecordChange, RecordWrite, Store, StoreError};
use countersign_trust::digest;

use crate::model::Plan;
use crate::rules::Case;
use crate::rules::grants::{Grant, Reach};

const PREFIX: &str = "gate/grant/1/";
const PAGE: usize = 256;

/// A grant as it was read.
pub struct StoredGrant {
    pub grant: Grant,
    version: u64,
}

fn short_digest(value: &impl serde::Serialize) -> String {
    let digest = digest::of(value);
    digest[digest.len() - 32..].into()
}

fn tenant_prefix(tenant: &str) -> String {
    format!("{PREFIX}{}/", short_digest(&tenant))
}

/// The prefix of the grants for a plan's requester and skill that have this reach, or with `None`,
/// that are for any input.
fn prefix(plan: &Plan, reach: Option<&Reach>) -> String {
    let subject = short_digest(&(&plan.requester, &plan.skill, reach));
    format!("{}{subject}/", tenant_prefix(&plan.tenant))
}

fn key(grant: &Grant) -> String {
    prefix(&grant.plan, Some(&grant.reach).filter(|_| !grant.any_input)) + &grant.id()
}

pub fn put(grant: &Grant) -> RecordWrite {
    RecordWrite::put(key(grant), grant).due(grant.until)
}

async fn read(store: &dyn Store, key: &str) -> Result<Option<StoredGrant>, StoreError> {
    let read = store.record(key).await?.map(|record| record.read()).transpose()?;
    Ok(read.map(|(version, grant)| StoredGrant { grant, version }))
}

async fn read_under(store: &dyn Store, prefix: &str) -> Result<Vec<StoredGrant>, StoreError> {
    let (mut grants, mut after, before) = (Vec::new(), prefix.to_owned(), format!("{prefix}~"));
    loop {
        let keys = store.record_keys(&after, &before, PAGE).await?;
        for key in &keys {
            grants.extend(read(store, key).await?);
        }
        let Some(last) = keys.get(PAGE - 1) else { return Ok(grants) };
        after.clone_from(last);
    }
}

/// Every grant of one tenant, or of all. Some may be spent, or have lapsed.
pub async fn all(store: &dyn Store, tenant: Option<&str>) -> Result<Vec<StoredGrant>, StoreError> {
    read_under(store, &tenant.map_or(PREFIX.into(), tenant_prefix)).await
}

/// This grant as it is stored now.
pub async fn reread(store: &dyn Store, grant: &Grant) -> Result<Option<StoredGrant>, StoreError> {
    read(store, &key(grant)).await
}

/// The grants that might serve a case.
pub async fn for_case(store: &dyn Store, case: &Case) -> Result<Vec<StoredGrant>, StoreError> {
    if !case.has_never_waited {
        let Some(own) = &case.grant else { return Ok(Vec::new()) };
        return Ok(reread(store, own).await?.into_iter().collect());
    }
    let mut grants = read_under(store, &prefix(&case.outline, Some(&case.reach()))).await?;
    grants.extend(read_under(store, &prefix(&case.outline, None)).await?);
    Ok(grants)
}

/// Each write here fails its commit if the record has changed since it was read.
impl StoredGrant {
    pub fn add_use(&self) -> RecordWrite {
        self.with_used(self.grant.used.saturating_add(1))
    }

    pub fn take_back_use(&self) -> RecordWrite {
        self.with_used(self.grant.used.saturating_sub(1))
    }

    fn with_used(&self, used: u32) -> RecordWrite {
        put(&Grant { used, ..self.grant.clone() }).expecting(self.version)
    }

    pub fn keep(&self) -> RecordWrite {
        RecordWrite::new(key(&self.grant), RecordChange::Keep).expecting(self.version)
    }

    pub fn delete(&self) -> RecordWrite {
        RecordWrite::delete(key(&self.grant)).expecting(self.version)
    }
}
