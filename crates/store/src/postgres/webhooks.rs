//! [`WebhookStore`] on PostgreSQL.

use async_trait::async_trait;
use countersign_engine::store::{StoreError, Webhook, WebhookStore};
use countersign_protocol::Timestamp;
use tokio_postgres::Row;

use super::database::Database;
use super::sql::{bigint, unsigned, without_nul};
use super::writer::Operation;

const SELECT: &str = "SELECT t.id, h.id, sealed, cursor, due, failing_since
                      FROM countersign_webhooks h JOIN countersign_tasks t ON n = task";

#[async_trait]
impl WebhookStore for Database {
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>, StoreError> {
        let sql = format!("{SELECT} WHERE t.id = $1 ORDER BY h.id");
        let rows = self.readers.query(&sql, &[&without_nul(task_id)]).await?;
        Ok(rows.iter().map(from_row).collect())
    }

    async fn pending_webhooks(&self, limit: usize) -> Result<Vec<Webhook>, StoreError> {
        let sql = format!("{SELECT} WHERE due IS NOT NULL ORDER BY due LIMIT $1");
        let rows = self.readers.query(&sql, &[&bigint(limit)]).await?;
        Ok(rows.iter().map(from_row).collect())
    }

    async fn save_delivery(&self, webhook: Webhook) -> Result<(), StoreError> {
        let delivery = Operation::Delivery {
            task: &webhook.task_id,
            id: &webhook.id,
            sealed: &webhook.sealed,
            cursor: webhook.cursor,
            due: webhook.due.unwrap_or_default().as_millis(),
            failing_since: webhook.failing_since.map(Timestamp::as_millis),
        };
        self.writer.write(delivery).await.map(drop)
    }
}

fn from_row(row: &Row) -> Webhook {
    let time = |column| row.get::<_, Option<i64>>(column).map(Timestamp::from_millis);
    Webhook {
        task_id: row.get(0),
        id: row.get(1),
        sealed: row.get(2),
        cursor: unsigned(row, 3),
        due: time(4),
        failing_since: time(5),
    }
}
