//! [`Replica`] on PostgreSQL: leases, claims and notice of other replicas' commits.
//!
//! Every time in here is read from the database's clock, so replicas' own clocks need not agree.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use countersign_engine::store::{Replica, StoreError, UnownedTurn};
use tokio::time::timeout;
use tokio_postgres::AsyncMessage;

use super::database::Database;
use super::migrate::FORMAT;
use super::pool::{TIMEOUT, store_error};
use super::sql::unsigned;
use super::writer::Operation;

const HEARTBEATS_PER_LEASE: u32 = 10;
/// The grace period after an outage, when every lease has run out or is about to. A replica that
/// has missed this many heartbeats waits as long again before it takes over other replicas' turns,
/// so that they have time to renew.
const HEARTBEATS_OF_GRACE: u32 = 4;

impl Database {
    fn grace_seconds(&self) -> f64 {
        (self.heartbeat_interval() * HEARTBEATS_OF_GRACE).as_secs_f64()
    }

    /// The running turns that are this replica's or nobody's. Once this replica is past its grace
    /// period, this includes those of replicas whose lease has run out.
    pub(super) async fn turns_to_resume(&self) -> Result<Vec<UnownedTurn>, StoreError> {
        let sql = "
            SELECT t.id, epoch
            FROM countersign_tasks t LEFT JOIN countersign_replicas r ON r.id = runner
            WHERE open AND state = 2 AND (
                runner = $1
                OR r.id IS NULL
                OR r.expires < now() AND EXISTS (
                    SELECT FROM countersign_replicas
                    WHERE id = $1 AND expires > now()
                        AND since < now() - make_interval(secs => $2)))";
        let rows = self.readers.query(sql, &[&self.replica_id, &self.grace_seconds()]).await?;
        let turns =
            rows.iter().map(|row| UnownedTurn { task_id: row.get(0), epoch: unsigned(row, 1) });
        Ok(turns.collect())
    }
}

#[async_trait]
impl Replica for Database {
    fn heartbeat_interval(&self) -> Duration {
        self.lease / HEARTBEATS_PER_LEASE
    }

    /// Any replica deletes the rows of leases that ran out over a day ago. So this one remembers
    /// its own term, and if its row is gone, inserts a new one with the next term.
    async fn renew(&self) -> Result<(), StoreError> {
        let sql = "
            WITH swept AS (
                DELETE FROM countersign_replicas
                WHERE id <> $1 AND expires < now() - interval '1 day')
            INSERT INTO countersign_replicas AS r
            SELECT $1, $2::bigint + 1, now(), now() + make_interval(secs => $3)
            FROM countersign_format WHERE version = $4
            ON CONFLICT (id) DO UPDATE SET
                expires = excluded.expires,
                term = CASE WHEN r.expires > now() THEN r.term ELSE r.term + 1 END,
                since = CASE WHEN r.expires > excluded.expires - make_interval(secs => $5)
                    THEN r.since ELSE now() END
            RETURNING term";
        let term = self.term.load(Relaxed);
        let lease = self.lease.as_secs_f64();
        let grace = self.grace_seconds();
        let rows =
            self.heartbeat.query(sql, &[&self.replica_id, &term, &lease, &FORMAT, &grace]).await?;
        let Some(renewed) = rows.first() else {
            return Err(StoreError::Unavailable(
                "the store has been migrated to a newer format; upgrade this replica".into(),
            ));
        };
        self.term.store(renewed.get(0), Relaxed);
        Ok(())
    }

    fn term(&self) -> u64 {
        self.term.load(Relaxed) as u64
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let sql = "WITH freed AS (DELETE FROM countersign_claims WHERE replica = $1)
                   DELETE FROM countersign_replicas WHERE id = $1";
        self.heartbeat.query(sql, &[&self.replica_id]).await.map(drop)
    }

    async fn disown(&self, turn: &UnownedTurn) -> Result<(), StoreError> {
        let disown = Operation::Disown { task: &turn.task_id, epoch: turn.epoch };
        self.writer.write(disown).await.map(drop)
    }

    /// Claims are not synced to disk. If the database crashes and loses one, the only cost is a
    /// repeated delivery.
    async fn claim(&self, name: &str) -> Result<bool, StoreError> {
        let sql = "
            INSERT INTO countersign_claims AS c
            SELECT $1, $2 FROM set_config('synchronous_commit', 'off', true)
            WHERE EXISTS (SELECT FROM countersign_replicas WHERE id = $2 AND expires > now())
            ON CONFLICT (name) DO UPDATE SET replica = $2
            WHERE c.replica = $2 OR NOT EXISTS (
                SELECT FROM countersign_replicas WHERE id = c.replica AND expires > now())
            RETURNING true";
        Ok(!self.readers.query(sql, &[&name, &self.replica_id]).await?.is_empty())
    }

    async fn release(&self, name: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM countersign_claims
                   USING set_config('synchronous_commit', 'off', true)
                   WHERE name = $1 AND replica = $2";
        self.readers.query(sql, &[&name, &self.replica_id]).await.map(drop)
    }

    /// A notification is the id of the replica that committed, and then a task id and a version for
    /// each commit, all separated by spaces.
    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str, u64) + Sync)) -> StoreError {
        let closed = || StoreError::Unavailable("the connection has closed".into());
        let connect = self.address.config.connect(self.address.tls.clone());
        let (client, mut connection) = match timeout(TIMEOUT, connect).await {
            Ok(Ok(connected)) => connected,
            Ok(Err(error)) => return store_error(error),
            Err(_) => return closed(),
        };
        let own_id = self.replica_id.to_string();
        let read = async {
            while let Some(message) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                let AsyncMessage::Notification(notice) = message.map_err(store_error)? else {
                    continue;
                };
                let mut words = notice.payload().split(' ');
                if words.next() == Some(&own_id) {
                    continue;
                }
                while let Some(task_id) = words.next()
                    && let Some(Ok(version)) = words.next().map(str::parse)
                {
                    heard(task_id, version);
                }
            }
            Err::<(), _>(closed())
        };
        let subscribe =
            async { client.batch_execute("LISTEN countersign").await.map_err(store_error) };
        tokio::try_join!(read, subscribe).err().unwrap_or_else(closed)
    }

    async fn versions(&self, task_ids: &[String]) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = "SELECT id, version FROM countersign_tasks WHERE id = ANY ($1)";
        let rows = self.readers.query(sql, &[&task_ids]).await?;
        Ok(rows.iter().map(|row| (row.get(0), unsigned(row, 1))).collect())
    }
}
