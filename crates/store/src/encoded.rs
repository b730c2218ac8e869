//! A write with its JSON already made, which keeps that work off the one writer. PostgreSQL is
//! sent it as it serializes.

use countersign_engine::store::{
    Fingerprint, Lease, Lifetime, RecordChange, RecordWrite, StoreError, WebhookChange, Write,
};
use countersign_protocol::{TaskState, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::codec::encode;

pub(crate) const SEQ_BITS: u32 = 28;
pub(crate) const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;
/// The `state` of a row that exists only to recognise a repeated message.
pub(crate) const HIDDEN: i64 = -1;

#[derive(Serialize)]
pub(crate) struct Encoded {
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
    pub apart: Records,
}

#[derive(Serialize)]
pub(crate) struct EncodedWebhook {
    pub id: String,
    /// Unset to remove it.
    pub sealed: Option<String>,
    pub cursor: i64,
}

#[derive(Serialize)]
pub(crate) struct Records {
    pub records: Vec<EncodedRecord>,
    pub audit: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct EncodedRecord {
    pub key: String,
    pub value: Option<String>,
    pub deletes: bool,
    pub expected: Option<u64>,
    pub life: Lifetime,
    pub due: Option<i64>,
}

/// The states of open tasks, as their rows have them.
pub(crate) const OPEN_STATES: [i64; 3] =
    [TaskState::Working as i64, TaskState::InputRequired as i64, TaskState::AuthRequired as i64];

impl Encoded {
    pub fn new(write: &Write) -> Result<Self, StoreError> {
        let (head, open) = (&write.head, !write.head.state().is_terminal());
        // The last number is kept for the entry that fails the task.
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
            owner: head.owner.name.clone(),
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
            max_open: write.max_open.map(|it| it.min(i32::MAX as usize) as u32),
            lease: write.lease,
            apart: Records::new(&write.records, &write.audit)?,
        })
    }
}

impl Records {
    pub fn new(records: &[RecordWrite], audit: &[Value]) -> Result<Self, StoreError> {
        let records = records.iter().map(|record| {
            Ok(EncodedRecord {
                key: record.key.clone(),
                value: if let RecordChange::Put(value) = &record.change {
                    Some(encode(value)?)
                } else {
                    None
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
