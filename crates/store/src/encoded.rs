//! Writes with their values already encoded as JSON text.
//!
//! Each caller encodes its own write, which keeps that work off the store's single writer. These
//! types are also serialized as the argument of PostgreSQL's `countersign_write`, which reads their
//! fields by name.

use countersign_engine::store::{
    Fingerprint, Lease, Lifetime, RecordChange, RecordWrite, StoreError, TaskWrite, WebhookChange,
};
use countersign_protocol::{TaskState, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::codec::encode;

/// How many bits an entry's number can take.
pub(crate) const SEQ_BITS: u32 = 28;
pub(crate) const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;
/// The `state` of a row that exists only to recognise a repeated message.
pub(crate) const HIDDEN: i64 = -1;

/// Added to the format's version of a store that is being moved, or has been moved away. Every
/// release refuses a version that it does not know.
pub(crate) const MOVING: i32 = 1_000_000;

#[derive(Serialize)]
pub(crate) struct EncodedWrite {
    pub id: String,
    pub tenant: String,
    pub owner: String,
    pub context: String,
    pub version: i64,
    pub seq: u64,
    pub epoch: u64,
    pub state: i64,
    pub open: bool,
    pub updated: i64,
    pub timer: Option<i64>,
    pub head: String,
    pub has_webhooks: bool,
    pub holds_records: bool,
    pub entries: Vec<String>,
    pub replaces_log: bool,
    #[serde(skip)]
    pub message: Option<(Fingerprint, Fingerprint)>,
    pub webhooks: Vec<EncodedWebhook>,
    pub max_open: Option<u32>,
    #[serde(skip)]
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub lease: Lease,
    #[serde(flatten)]
    pub records_and_audit: RecordsAndAudit,
}

#[derive(Serialize)]
pub(crate) struct EncodedWebhook {
    pub id: String,
    /// `None` removes the webhook.
    pub sealed: Option<String>,
    pub cursor: i64,
}

#[derive(Serialize)]
pub(crate) struct RecordsAndAudit {
    pub records: Vec<EncodedRecord>,
    pub audit: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct EncodedRecord {
    pub key: String,
    /// The value to put. If this is `None` and `deletes` is false, the record is only checked.
    pub value: Option<String>,
    pub deletes: bool,
    pub expected: Option<u64>,
    pub life: Lifetime,
    pub due: Option<i64>,
}

/// The values of the `state` column for a task that has not ended.
pub(crate) const OPEN_STATES: [i64; 3] =
    [TaskState::Working as i64, TaskState::InputRequired as i64, TaskState::AuthRequired as i64];

impl EncodedWrite {
    pub fn new(write: &TaskWrite) -> Result<Self, StoreError> {
        let head = &write.head;
        let open = !head.state().is_terminal();
        // An open task leaves the last number free, for the entry that will fail it.
        if head.seq + u64::from(open) > MAX_SEQ {
            return Err(StoreError::Unstorable(format!(
                "a task can have at most {MAX_SEQ} events"
            )));
        }
        let webhooks = write.webhooks.iter().map(|change| match change.clone() {
            WebhookChange::Put { id, sealed, cursor } => {
                EncodedWebhook { id, sealed: Some(sealed), cursor: cursor as i64 }
            }
            WebhookChange::Remove { id } => EncodedWebhook { id, sealed: None, cursor: 0 },
        });
        Ok(Self {
            id: head.id.clone(),
            tenant: head.owner.tenant.clone(),
            owner: head.owner.key(),
            context: head.context_id.clone(),
            version: head.version as i64,
            seq: head.seq,
            epoch: head.epoch,
            state: if head.hidden { HIDDEN } else { head.state() as i64 },
            open,
            updated: head.updated().as_millis(),
            timer: head.timer().map(Timestamp::as_millis),
            head: encode(head)?,
            has_webhooks: !head.webhooks.is_empty(),
            holds_records: head.holds_records,
            entries: write.entries.iter().map(encode).collect::<Result<_, _>>()?,
            replaces_log: write.replaces_log,
            message: write.message,
            webhooks: webhooks.collect(),
            max_open: write.max_open.map(|max| max.min(i32::MAX as usize) as u32),
            lease: write.lease,
            records_and_audit: RecordsAndAudit::new(&write.records, &write.audit)?,
        })
    }
}

impl RecordsAndAudit {
    pub fn new(records: &[RecordWrite], audit: &[Value]) -> Result<Self, StoreError> {
        let records = records.iter().map(|record| {
            Ok(EncodedRecord {
                key: record.key.clone(),
                value: match &record.change {
                    RecordChange::Put(value) => Some(encode(value)?),
                    RecordChange::Delete | RecordChange::Keep => None,
                },
                deletes: record.change == RecordChange::Delete,
                expected: record.expected,
                life: record.life,
                due: record.due.map(Timestamp::as_millis),
            })
        });
        Ok(Self {
            records: records.collect::<Result<_, StoreError>>()?,
            audit: audit.iter().map(encode).collect::<Result<_, _>>()?,
        })
    }
}
