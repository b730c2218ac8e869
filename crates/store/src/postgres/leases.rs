//! This process as one replica among several. Every time in here is the database's.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::store::{Replica, StoreError, UnownedTurn};
use tokio_postgres::AsyncMessage;

use super::Database;
use super::migrate::FORMAT;
use super::pool::{PATIENCE, failure};
use super::writer::Change;

const BEATS_PER_LEASE: u32 = 10;
/// After an outage, leases have run out or are about to. A replica that has itself missed this many
/// beats gives the others as many to renew theirs, before it takes their turns.
const BEATS_OF_GRACE: u32 = 4;

impl Database {
    fn grace(&self) -> f64 {
        (self.beat() * BEATS_OF_GRACE).as_secs_f64()
    }

    pub(super) async fn turns_to_resume(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        let sql = "SELECT t.id, epoch FROM countersign_tasks t LEFT JOIN countersign_replicas r ON r.id = runner
                   WHERE open AND state = 2 AND (runner = $1 OR r.id IS NULL OR r.expires < now() AND EXISTS (
                       SELECT FROM countersign_replicas WHERE id = $1 AND expires > now() AND since < now() - make_interval(secs => $2)))";
        let rows = self.readers.query(sql, &[&self.id, &self.grace()]).await?;
        Ok(rows
            .iter()
            .map(|row| UnownedTurn { task_id: row.get(0), epoch: row.get::<_, i64>(1) as u64 })
            .collect())
    }
}

#[async_trait]
impl Replica for Database {
    fn beat(&self) -> Duration {
        self.lease / BEATS_PER_LEASE
    }

    /// The terms are counted here too, since a row that has long been dead is swept away.
    async fn renew(&self) -> Result<(), StoreError> {
        let sql = "WITH swept AS (DELETE FROM countersign_replicas WHERE id <> $1 AND expires < now() - interval '1 day')
                   INSERT INTO countersign_replicas AS r
                   SELECT $1, $2::bigint + 1, now(), now() + make_interval(secs => $3) FROM countersign_format WHERE version = $4
                   ON CONFLICT (id) DO UPDATE SET expires = excluded.expires,
                       term = CASE WHEN r.expires > now() THEN r.term ELSE r.term + 1 END,
                       since = CASE WHEN r.expires > excluded.expires - make_interval(secs => $5) THEN r.since ELSE now() END
                   RETURNING term";
        let rows = self
            .heart
            .query(
                sql,
                &[
                    &self.id,
                    &self.term.load(Relaxed),
                    &self.lease.as_secs_f64(),
                    &FORMAT,
                    &self.grace(),
                ],
            )
            .await?;
        let migrated = || {
            StoreError::Unavailable(
                "the store has been migrated to a newer format; upgrade this replica".into(),
            )
        };
        self.term.store(rows.first().ok_or_else(migrated)?.get(0), Relaxed);
        Ok(())
    }

    fn term(&self) -> u64 {
        self.term.load(Relaxed) as u64
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let sql = "WITH freed AS (DELETE FROM countersign_claims WHERE replica = $1) DELETE FROM countersign_replicas WHERE id = $1";
        self.heart.query(sql, &[&self.id]).await.map(drop)
    }

    async fn disown(&self, turn: &UnownedTurn) -> Result<(), StoreError> {
        self.writer.write(Change::Disown { task: &turn.task_id, epoch: turn.epoch }).await.map(drop)
    }

    /// A claim that a crash of the database loses costs only a repeated delivery, so it is not synced.
    async fn claim(&self, name: &str) -> Result<bool, StoreError> {
        let sql = "INSERT INTO countersign_claims AS c SELECT $1, $2 FROM set_config('synchronous_commit', 'off', true)
                   WHERE EXISTS (SELECT FROM countersign_replicas WHERE id = $2 AND expires > now())
                   ON CONFLICT (name) DO UPDATE SET replica = $2
                   WHERE c.replica = $2 OR NOT EXISTS (SELECT FROM countersign_replicas WHERE id = c.replica AND expires > now())
                   RETURNING true";
        Ok(!self.readers.query(sql, &[&name, &self.id]).await?.is_empty())
    }

    async fn release(&self, name: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM countersign_claims USING set_config('synchronous_commit', 'off', true) WHERE name = $1 AND replica = $2";
        self.readers.query(sql, &[&name, &self.id]).await.map(drop)
    }

    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str, u64) + Sync)) -> StoreError {
        let closed = || StoreError::Unavailable("the connection has closed".into());
        let (client, mut connection) = match tokio::time::timeout(
            PATIENCE,
            self.address.config.connect(self.address.tls.clone()),
        )
        .await
        {
            Ok(Ok(connected)) => connected,
            failed => return failed.ok().and_then(Result::err).map_or_else(closed, failure),
        };
        let me = self.id.to_string();
        let read = async {
            while let Some(message) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                let AsyncMessage::Notification(hint) = message.map_err(failure)? else { continue };
                let mut words = hint.payload().split(' ');
                let is_ours = words.next() == Some(&me);
                while !is_ours
                    && let Some((task_id, Ok(version))) =
                        words.next().zip(words.next().map(str::parse))
                {
                    heard(task_id, version);
                }
            }
            Err::<(), _>(closed())
        };
        let subscribe = async { client.batch_execute("LISTEN countersign").await.map_err(failure) };
        tokio::try_join!(read, subscribe).err().unwrap_or_else(closed)
    }

    async fn versions(&self, task_ids: &[String]) -> Result<Vec<(String, u64)>, StoreError> {
        let rows = self
            .readers
            .query("SELECT id, version FROM countersign_tasks WHERE id = ANY ($1)", &[&task_ids])
            .await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u64)).collect())
    }
}
