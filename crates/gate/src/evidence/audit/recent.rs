//! Reading back through the audit trail.

use countersign_engine::gate_api::store::{AuditQuery, Store, StoreError};
use countersign_protocol::Timestamp;

use super::record::{AuditRecord, Kind};

const PAGE: usize = 1000;

/// Is told about how much of a long job is done, from 0 to 1.
pub type Progress<'a> = &'a (dyn Fn(f64) + Sync);

/// The records of one kind from some time on, newest first.
pub(crate) struct Recent<'a> {
    store: &'a dyn Store,
    /// The query for the next page. Unset once there are no more.
    next: Option<AuditQuery>,
    since: Option<Timestamp>,
    /// The number and the time of the newest record.
    newest: Option<(u64, Timestamp)>,
    /// About how much has been read, from 0 to 1.
    pub share_read: f64,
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
        Self { store, next: Some(query), since, newest: None, share_read: 0.0 }
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<AuditRecord>>, StoreError> {
        let Some(query) = self.next.take() else { return Ok(None) };
        let rows = self.store.audit(query.clone()).await?;
        let mut records = rows.iter().map(AuditRecord::read).collect::<Result<Vec<_>, _>>()?;
        let mut places = rows.iter().zip(&records).map(|(row, record)| (row.number, record.at));
        self.newest = self.newest.or(places.clone().next());
        if let Some(((first, from), (last, to))) = self.newest.zip(places.next_back()) {
            // It ends at the start of the trail or of the period, whichever comes first.
            let of_period =
                self.since.map(|since| from.since(to).div_duration_f64(from.since(since)));
            let of_trail = 1.0 - last as f64 / first as f64;
            self.share_read = of_trail.max(of_period.unwrap_or(0.0)).min(1.0);
        }
        records.retain(|record| Some(record.at) >= self.since);
        // Replicas' clocks differ a little, so only a whole page that is too old ends the search.
        if rows.len() == PAGE && !records.is_empty() {
            self.next = Some(AuditQuery { after: rows.last().map(|row| row.number), ..query });
        }
        Ok(Some(records))
    }
}
