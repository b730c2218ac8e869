//! Looking back: ended tasks and the report, as much of them as a reader may see.

use std::time::Duration;

use countersign_engine::gate_api::store::{AuditQuery, StoreError};
use countersign_protocol::Timestamp;
use countersign_trust::{Caller, Identity};
use serde_json::Value;

use super::service::{Approvals, may_look_back, require_reader};
use crate::evidence::audit::{AuditRecord, Kind};
use crate::evidence::report::ActivityReport;
use crate::rules::OBSERVE_SCOPE;
use crate::rules::count::Refusal;

const PAGE: usize = 50;
/// Bounds the work of one page, for a reader who may see few of the records.
const MAX_SCANNED: usize = 2000;

/// A page of ended tasks, newest first.
pub struct EndedTasks {
    pub endings: Vec<AuditRecord>,
    /// Where the next page starts.
    pub next: Option<u64>,
}

impl Approvals {
    /// The ended tasks that this reader may look back on, and whose ending's record holds `words`.
    pub async fn history(
        &self,
        reader: &Caller,
        words: &str,
        after: Option<u64>,
    ) -> Result<EndedTasks, Refusal> {
        require_reader(reader)?;
        // The records are JSON, so the words are looked for as JSON writes them.
        let quoted = Value::from(words.trim()).to_string();
        let query = AuditQuery {
            tenant: Some(reader.tenant().into()),
            kind: Some(Kind::Ending.to_string()),
            contains: Some(quoted[1..quoted.len() - 1].to_owned()),
            newest_first: true,
            after,
            limit: MAX_SCANNED,
            ..AuditQuery::default()
        };
        let rows = self.gate.store().audit(query).await?;
        let mut page = EndedTasks { endings: Vec::new(), next: None };
        for (row, scanned) in rows.iter().zip(1..) {
            let ending = AuditRecord::read(row)?;
            let names = |member| {
                serde_json::from_value::<Vec<String>>(ending.details[member].clone())
                    .unwrap_or_default()
            };
            // Whether their own denied request is listed, or is found by a rule's name, would tell
            // a requester what the gate read.
            let is_own_denial = ending.denial().is_some()
                && !reader.has_scope(OBSERVE_SCOPE)
                && reader.is_same_person(
                    &Identity::new(ending.detail("requester")).with_person(ending.detail("person")),
                );
            if !is_own_denial && may_look_back(reader, &names("groups"), &names("voters")) {
                page.endings.push(ending);
            }
            if page.endings.len() == PAGE && scanned < rows.len() || scanned == MAX_SCANNED {
                page.next = Some(row.number);
                break;
            }
        }
        Ok(page)
    }

    /// The report on a reader's own tenant. Only an observer sees unlisted skills and the true
    /// causes of denials, because an approver may be a requester too.
    pub async fn report_for(
        &self,
        reader: &Identity,
        period: Duration,
    ) -> Result<ActivityReport, StoreError> {
        let (now, observes) = (Timestamp::now(), reader.has_scope(OBSERVE_SCOPE));
        let (store, tenant) = (self.gate.store(), Some(reader.tenant()));
        let mut report = ActivityReport::count(store, tenant, now - period, now, observes).await?;
        let is_listed = |id: &String| self.gate.skills.get(id).is_none_or(|skill| skill.listed);
        report.skills.retain(|id, _| observes || is_listed(id));
        Ok(report)
    }
}
