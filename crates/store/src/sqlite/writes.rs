//! The statements that change the database. Each checks all of its conditions before it writes.

use countersign_engine::Owner;
use countersign_engine::store::{
    Fingerprint, RecordChange, RecordWrite, StoreError, Webhook, WebhookChange, Write,
};
use countersign_protocol::{TaskState, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use serde_json::Value;

use super::{Fault, MAX_SEQ, audit, log_key};
use crate::codec::encode;

/// A [`Write`] with its JSON already made, which keeps that work off the one writer thread.
pub(super) struct Encoded {
    id: String,
    owner: Owner,
    context: String,
    hidden: bool,
    version: i64,
    seq: u64,
    state: TaskState,
    updated: i64,
    timer: Option<i64>,
    head: String,
    has_webhooks: bool,
    holds_records: bool,
    entries: Vec<String>,
    message: Option<(Fingerprint, Fingerprint)>,
    webhooks: Vec<WebhookChange>,
    max_open: Option<usize>,
    records: Records,
}

impl Encoded {
    pub fn new(write: &Write) -> Result<Self, StoreError> {
        let head = &write.head;
        // The last number is kept for the entry that fails the task.
        if head.seq + u64::from(!head.state().is_terminal()) > MAX_SEQ {
            return Err(StoreError::Unstorable(format!(
                "a task can have at most {MAX_SEQ} events"
            )));
        }
        Ok(Self {
            id: head.id.clone(),
            owner: head.owner.clone(),
            context: head.context_id.clone(),
            hidden: head.hidden,
            version: head.version as i64,
            seq: head.seq,
            state: head.state(),
            updated: head.updated().as_millis(),
            timer: head.timer().map(Timestamp::as_millis),
            head: encode(head)?,
            has_webhooks: !head.webhooks.is_empty(),
            holds_records: head.holds_records,
            entries: write.entries.iter().map(encode).collect::<Result<_, _>>()?,
            message: write.message,
            webhooks: write.webhooks.clone(),
            max_open: write.max_open,
            records: Records::new(&write.records, &write.audit)?,
        })
    }

    pub fn apply(&self, db: &Connection) -> Result<(), Fault> {
        if let Some((key, _)) = self.message
            && db.prepare_cached("SELECT 1 FROM messages WHERE key = ?")?.exists([key])?
        {
            return Err(StoreError::DuplicateMessage.into());
        }
        if let Some(max) = self.max_open
            && self.open_tasks(db)? as usize >= max
        {
            return Err(StoreError::TooManyOpen(max).into());
        }
        self.records.check(db)?;
        let task = self.put_head(db)?.ok_or(StoreError::HeadChanged)?;

        let mut append = db.prepare_cached("INSERT INTO log VALUES (?, ?)")?;
        for (seq, entry) in (self.seq + 1 - self.entries.len() as u64..).zip(&self.entries) {
            append.execute(params![log_key(task, seq), entry])?;
        }
        if let Some((key, content)) = self.message {
            db.prepare_cached("INSERT INTO messages VALUES (?, ?, ?)")?
                .execute(params![key, content, task])?;
        }
        self.update_outbox(db, task)?;
        self.records.put(db, Some(task))?;
        if self.holds_records && self.state.is_terminal() {
            db.prepare_cached("DELETE FROM records WHERE holder = ?")?.execute([task])?;
        }
        Ok(())
    }

    fn open_tasks(&self, db: &Connection) -> rusqlite::Result<i64> {
        let sql = "SELECT count(*) FROM tasks INDEXED BY tasks_by_state WHERE hidden = 0 AND tenant = ? AND owner = ? AND state IN (?, ?, ?)";
        let [working, input, auth] =
            [TaskState::Working, TaskState::InputRequired, TaskState::AuthRequired]
                .map(|it| it as i64);
        db.prepare_cached(sql)?
            .query_row(params![self.owner.tenant, self.owner.name, working, input, auth], |row| {
                row.get(0)
            })
    }

    /// Returns the task's row number, or nothing if the stored head is not the one expected.
    fn put_head(&self, db: &Connection) -> rusqlite::Result<Option<i64>> {
        let Self { id, owner, context, hidden, version, updated, timer, head, .. } = self;
        let (seq, state, open) = (self.seq as i64, self.state as i64, !self.state.is_terminal());
        if *version == 1 {
            let sql =
                "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let row = params![
                id,
                owner.tenant,
                owner.name,
                context,
                hidden,
                version,
                seq,
                state,
                open,
                updated,
                timer,
                head
            ];
            return Ok((db.prepare_cached(sql)?.execute(row)? == 1).then(|| db.last_insert_rowid()));
        }
        let sql = "UPDATE tasks SET version = ?2, seq = ?3, state = ?4, open = ?5, updated = ?6, timer = ?7, head = ?8
                   WHERE id = ?1 AND version = ?2 - 1 RETURNING n";
        let row = params![id, version, seq, state, open, updated, timer, head];
        db.prepare_cached(sql)?.query_row(row, |row| row.get(0)).optional()
    }

    fn update_outbox(&self, db: &Connection, task: i64) -> rusqlite::Result<()> {
        for change in &self.webhooks {
            match change {
                WebhookChange::Put { id, sealed, cursor } => db
                    .prepare_cached(
                        "INSERT INTO webhooks VALUES (?1, ?2, ?3, ?4, NULL, NULL)
                         ON CONFLICT DO UPDATE SET sealed = ?3, due = NULL, failing_since = NULL",
                    )?
                    .execute(params![task, id, sealed, *cursor as i64])?,
                WebhookChange::Remove { id } => db
                    .prepare_cached("DELETE FROM webhooks WHERE task = ? AND id = ?")?
                    .execute(params![task, id])?,
            };
        }
        if self.has_webhooks {
            db.prepare_cached(
                "UPDATE webhooks SET due = ? WHERE task = ? AND due IS NULL AND cursor < ?",
            )?
            .execute([self.updated, task, self.seq as i64])?;
        }
        Ok(())
    }
}

/// Records and audit records, with their JSON already made.
pub(super) struct Records {
    named: Vec<EncodedRecord>,
    audit: Vec<String>,
}

impl Records {
    pub fn new(named: &[RecordWrite], audit: &[Value]) -> Result<Self, StoreError> {
        Ok(Self {
            named: named.iter().map(EncodedRecord::new).collect::<Result<_, _>>()?,
            audit: audit.iter().map(encode).collect::<Result<_, _>>()?,
        })
    }

    pub fn check(&self, db: &Connection) -> Result<(), Fault> {
        self.named.iter().try_for_each(|record| record.check(db))
    }

    pub fn put(&self, db: &Connection, task: Option<i64>) -> rusqlite::Result<()> {
        self.named.iter().try_for_each(|record| record.put(db, task))?;
        audit::append(db, &self.audit)
    }
}

struct EncodedRecord {
    key: String,
    change: RecordChange<String>,
    expected: Option<u64>,
    until_task_ends: bool,
    due: Option<i64>,
}

impl EncodedRecord {
    fn new(record: &RecordWrite) -> Result<Self, StoreError> {
        let change = match &record.change {
            RecordChange::Put(value) => RecordChange::Put(encode(value)?),
            RecordChange::Delete => RecordChange::Delete,
            RecordChange::Keep => RecordChange::Keep,
        };
        Ok(Self {
            key: record.key.clone(),
            change,
            expected: record.expected,
            until_task_ends: record.until_task_ends,
            due: record.due.map(Timestamp::as_millis),
        })
    }

    fn check(&self, db: &Connection) -> Result<(), Fault> {
        let Some(expected) = self.expected else { return Ok(()) };
        let mut select = db.prepare_cached("SELECT version FROM records WHERE key = ?")?;
        let version: Option<i64> = select.query_row([&self.key], |row| row.get(0)).optional()?;
        if version.unwrap_or(0) as u64 == expected {
            Ok(())
        } else {
            Err(StoreError::RecordChanged.into())
        }
    }

    fn put(&self, db: &Connection, task: Option<i64>) -> rusqlite::Result<()> {
        let sql = "INSERT INTO records VALUES (?1, 1, ?2, ?3, ?4)
                   ON CONFLICT (key) DO UPDATE SET version = version + 1, value = ?2, holder = ?3, due = ?4";
        let holder = task.filter(|_| self.until_task_ends);
        match &self.change {
            RecordChange::Put(value) => db
                .prepare_cached(sql)?
                .execute(params![self.key, value, holder, self.due])
                .map(drop),
            RecordChange::Delete => db
                .prepare_cached("DELETE FROM records WHERE key = ?")?
                .execute([&self.key])
                .map(drop),
            RecordChange::Keep => Ok(()),
        }
    }
}

pub(super) fn save_delivery(db: &Connection, webhook: &Webhook) -> Result<(), Fault> {
    let sql = "UPDATE webhooks SET cursor = ?4, due = CASE WHEN ?4 < tasks.seq THEN ?5 END, failing_since = ?6
               FROM tasks WHERE tasks.id = ?1 AND task = tasks.n AND webhooks.id = ?2 AND sealed = ?3";
    let Webhook { task_id, id, sealed, cursor, due, failing_since } = webhook;
    let (due, failing_since) =
        (due.unwrap_or_default().as_millis(), failing_since.map(Timestamp::as_millis));
    db.prepare_cached(sql)?.execute(params![
        task_id,
        id,
        sealed,
        *cursor as i64,
        due,
        failing_since
    ])?;
    Ok(())
}
