//! Reading chosen records of the trail, oldest first, a page at a time.

use countersign_engine::gate_api::store::{AuditQuery, AuditRow, Store, StoreError};
use countersign_protocol::Timestamp;

use super::record::{AuditRecord, Kind};

const PAGE: usize = 1000;

/// Which records to list. One must match every member that is set.
#[derive(Default)]
pub struct Selection {
    pub task_id: Option<String>,
    pub kind: Option<Kind>,
    pub contains: Option<String>,
    /// The period has its start, and not its end.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only those before the record with this number.
    pub before: Option<u64>,
    /// Only this many of the newest.
    pub limit: Option<usize>,
}

pub struct Listing<'a> {
    store: &'a dyn Store,
    selection: Selection,
    /// The number of the last row that was read.
    after: u64,
    /// The number of the newest row to list. Unset once it follows.
    through: Option<u64>,
}

impl Selection {
    fn query(&self, after: Option<u64>, newest_first: bool) -> AuditQuery {
        AuditQuery {
            task_id: self.task_id.clone(),
            kind: self.kind.map(|kind| kind.to_string()),
            contains: self.contains.clone(),
            coverage: None,
            tenant: None,
            newest_first,
            after,
            limit: PAGE,
        }
    }

    fn is_in_period(&self, at: Timestamp) -> bool {
        Some(at) >= self.since && self.until.is_none_or(|until| at < until)
    }
}

impl<'a> Listing<'a> {
    /// Reads back from the newest record to find where the listing starts, and keeps none of them.
    pub async fn new(store: &'a dyn Store, selection: Selection) -> Result<Self, StoreError> {
        let newest = AuditQuery {
            newest_first: true,
            after: selection.before,
            limit: 1,
            ..AuditQuery::default()
        };
        let through = store.audit(newest).await?.first().map_or(0, |row| row.number);
        let mut left = selection.limit.unwrap_or(usize::MAX);
        let is_bounded = selection.since.is_some() || selection.limit.is_some();
        let mut oldest = if is_bounded { through + 1 } else { 1 };
        let mut has_more = is_bounded;
        while has_more && left > 0 {
            let rows = store.audit(selection.query(Some(oldest), true)).await?;
            has_more = false;
            for row in &rows {
                let at = AuditRecord::read(row)?.at;
                // Replicas' clocks differ a little, so only a whole page that is too old ends this.
                has_more |= Some(at) >= selection.since;
                (oldest, left) = (row.number, left - usize::from(selection.is_in_period(at)));
                if left == 0 {
                    break;
                }
            }
        }
        Ok(Self { store, selection, after: oldest - 1, through: Some(through) })
    }

    /// From now on, it also gives the records that were written after it began.
    pub fn follow(&mut self) {
        self.after = self.after.max(self.through.take().unwrap_or(0));
    }

    /// The next records with their numbers, which may be none. `None` once it has caught up.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(u64, AuditRecord)>>, StoreError> {
        let mut rows = self.store.audit(self.selection.query(Some(self.after), false)).await?;
        rows.retain(|row| self.through.is_none_or(|through| row.number <= through));
        let Some(last) = rows.last() else { return Ok(None) };
        self.after = last.number;
        let numbered = |row: &AuditRow| AuditRecord::read(row).map(|record| (row.number, record));
        let mut records = rows.iter().map(numbered).collect::<Result<Vec<_>, _>>()?;
        records.retain(|(_, record)| self.selection.is_in_period(record.at));
        Ok(Some(records))
    }
}
