//! Looking back: ended requests and the report, as much of them as a reader may see.

use std::time::Duration;

use countersign_protocol::Timestamp;
use countersign_trust::Caller;
use tokio::time::timeout;

use super::service::{Approvals, require_reader};
use crate::evidence::report::ActivityReport;
use crate::evidence::search::{EndedRequest, Filter, find};
use crate::rules::count::Refusal;

/// How long a search waits for the index to take in the latest endings.
const INDEX_PATIENCE: Duration = Duration::from_secs(3);

/// A page of ended requests, newest first.
#[derive(Default)]
pub struct EndedRequests {
    pub requests: Vec<EndedRequest>,
    /// The [`Filter::after`] of the next page.
    pub next: Option<i64>,
    /// Whether the newest may be missing, as just after an upgrade.
    pub is_behind: bool,
}

impl Approvals {
    /// The ended requests that match, among those that this reader may look back on.
    pub async fn history(
        &self,
        reader: &Caller,
        filter: &Filter<'_>,
    ) -> Result<EndedRequests, Refusal> {
        require_reader(reader)?;
        let indexed = timeout(INDEX_PATIENCE, self.gate.index_endings()).await;
        let (requests, next) = find(&self.gate.storage, &self.reader(reader), filter).await?;
        Ok(EndedRequests { requests, next, is_behind: !matches!(indexed, Ok(Ok(()))) })
    }

    /// The report on the requests that this reader may look back on.
    pub async fn report_for(
        &self,
        reader: &Caller,
        period: Duration,
    ) -> Result<ActivityReport, Refusal> {
        require_reader(reader)?;
        let (now, reader) = (Timestamp::now(), self.reader(reader));
        let (tenant, approver) =
            (Some(&*reader.tenant), Some(&reader).filter(|_| !reader.observes));
        Ok(ActivityReport::count(self.gate.store(), tenant, now - period, now, approver, &drop)
            .await?)
    }
}
