//! Reading back through the audit trail.

use countersign_engine::gate_api::store::{AuditQuery, Store, StoreError};
use countersign_protocol::Timestamp;

use super::record::{AuditRecord, Kind};

const PAGE: usize = 1000;

/// The records of one kind from some time on, newest first.
pub(crate) struct Recent<'a> {
    store: &'a dyn Store,
    /// The query for the next page. Unset once there are no more.
    next: Option<AuditQuery>,
    since: Option<Timestamp>,
}

impl<'a> Recent<'a> {
    pub fn new(
        store: &'a dyn Store,
        kind: Kind,
        tenant: Option<&str>,
        since: Option<Timestamp>,
    ) -> Self {
        let query = AuditQuery {
            kind: Some(kind.to_string()),
            tenant: tenant.map(Into::into),
            newest_first: true,
            limit: PAGE,
            ..AuditQuery::default()
        };
        Self { store, next: Some(query), since }
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<AuditRecord>>, StoreError> {
        let Some(query) = self.next.take() else { return Ok(None) };
        let rows = self.store.audit(query.clone()).await?;
        let mut records = rows.iter().map(AuditRecord::read).collect::<Result<Vec<_>, _>>()?;
        records.retain(|record| Some(record.at) >= self.since);
        // Replicas' clocks differ a little, so only a whole page that is too old ends the search.
        if rows.len() == PAGE && !records.is_empty() {
            self.next = Some(AuditQuery { after: rows.last().map(|row| row.number), ..query });
        }
        Ok(Some(records))
    }
}
