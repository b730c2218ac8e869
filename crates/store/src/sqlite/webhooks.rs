//! [`WebhookStore`] on SQLite, and the webhooks' part in a task's commit.

use async_trait::async_trait;
use countersign_engine::store::{StoreError, Webhook, WebhookStore};
use countersign_protocol::Timestamp;
use rusqlite::{Connection, Row, params};

use super::database::Database;
use super::error::QueryError;
use super::sql::{optional_time, select, unsigned};
use crate::encoded::{EncodedWebhook, EncodedWrite};

const SELECT: &str = "SELECT tasks.id, webhooks.id, sealed, cursor, due, failing_since
                      FROM webhooks JOIN tasks ON n = task";

#[async_trait]
impl WebhookStore for Database {
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError> {
        let sql = format!("{SELECT} WHERE tasks.id = ? ORDER BY webhooks.id");
        self.read(|db| select(db, &sql, [task_id], from_row))
    }

    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError> {
        let sql = format!("{SELECT} WHERE due IS NOT NULL ORDER BY due LIMIT ?");
        self.scan(move |db| select(db, &sql, [limit as i64], from_row)).await
    }

    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError> {
        self.writer.write(move |db| Ok(save_delivery(db, &webhook)?)).await
    }
}

fn from_row(row: &Row) -> Result<Webhook, QueryError> {
    Ok(Webhook {
        task_id: row.get(0)?,
        id: row.get(1)?,
        sealed: row.get(2)?,
        cursor: unsigned(row, 3)?,
        due: optional_time(row, 4)?,
        failing_since: optional_time(row, 5)?,
    })
}

fn save_delivery(db: &Connection, webhook: &Webhook) -> rusqlite::Result<()> {
    let sql = "UPDATE webhooks
               SET cursor = ?4, due = CASE WHEN ?4 < tasks.seq THEN ?5 END, failing_since = ?6
               FROM tasks
               WHERE tasks.id = ?1 AND task = tasks.n AND webhooks.id = ?2
                   AND sealed = ?3 AND cursor <= ?4";
    db.prepare_cached(sql)?.execute(params![
        webhook.task_id,
        webhook.id,
        webhook.sealed,
        webhook.cursor as i64,
        webhook.due.unwrap_or_default().as_millis(),
        webhook.failing_since.map(Timestamp::as_millis),
    ])?;
    Ok(())
}

/// Puts and removes a write's webhooks. Then each idle one that is behind the log becomes due.
pub(super) fn apply(db: &Connection, task: i64, write: &EncodedWrite) -> rusqlite::Result<()> {
    let put = "INSERT INTO webhooks VALUES (?1, ?2, ?3, ?4, NULL, NULL)
               ON CONFLICT DO UPDATE SET sealed = ?3, due = NULL, failing_since = NULL";
    let remove = "DELETE FROM webhooks WHERE task = ? AND id = ?";
    for EncodedWebhook { id, sealed, cursor } in &write.webhooks {
        match sealed {
            Some(sealed) => db.prepare_cached(put)?.execute(params![task, id, sealed, cursor])?,
            None => db.prepare_cached(remove)?.execute(params![task, id])?,
        };
    }
    if write.has_webhooks {
        let sql = "UPDATE webhooks SET due = ? WHERE task = ? AND due IS NULL AND cursor < ?";
        db.prepare_cached(sql)?.execute([write.updated, task, write.seq as i64])?;
    }
    Ok(())
}
