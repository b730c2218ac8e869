//! A pool of connections. Each statement is its own transaction and has a deadline, so nothing
//! waits for ever on a dead peer.

use std::time::Duration;

use countersign_engine::store::StoreError;
use countersign_trust::http::root_cause;
use deadpool_postgres::{Hook, HookError, Manager, Object};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

use super::address::Address;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// Overrides the server's defaults, so that a write sees all writes before it and is on disk when
/// it returns. `synchronous_commit` is changed only if it is off, so a stricter setting stays.
pub(super) const SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Pool {
    connections: deadpool_postgres::Pool,
    timeout: Duration,
}

/// Holds a connection while its statement runs. If the statement fails or is abandoned, dropping
/// this closes the connection, so that it does not go back to the pool.
struct CloseOnDrop(Option<Object>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Pool {
    pub fn new(Address { config, tls }: Address, size: usize, timeout: Duration) -> Self {
        let configure = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        let connections = deadpool_postgres::Pool::builder(Manager::new(config, tls))
            .max_size(size)
            .post_create(configure)
            .build();
        Self {
            connections: connections.expect("a pool with no timeouts of its own needs no runtime"),
            timeout,
        }
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, StoreError> {
        let query = async {
            let connection = self.connections.get().await.map_err(|error| unavailable(&error))?;
            let mut in_flight = CloseOnDrop(None);
            let client = in_flight.0.insert(connection);
            let statement = client.prepare_cached(sql).await.map_err(store_error)?;
            let rows = client.query(&statement, params).await.map_err(store_error)?;
            in_flight.0 = None;
            Ok(rows)
        };
        timeout(self.timeout, query).await.map_err(|_| {
            StoreError::Unavailable(format!("PostgreSQL did not answer within {:?}", self.timeout))
        })?
    }
}

fn unavailable(error: &(dyn std::error::Error + 'static)) -> StoreError {
    // Only the first line is kept, because the server's detail lines can quote a row.
    StoreError::Unavailable(format!(
        "PostgreSQL: {}",
        root_cause(error).lines().next().unwrap_or_default()
    ))
}

pub(super) fn store_error(error: tokio_postgres::Error) -> StoreError {
    match error.as_db_error() {
        Some(refusal) if *refusal.code() == SqlState::DISK_FULL => StoreError::Full,
        // SQLSTATE class 22 is a value of the wrong form, and 54 is one past a limit.
        Some(refusal) if matches!(&refusal.code().code()[..2], "22" | "54") => {
            StoreError::Unstorable(refusal.message().into())
        }
        _ => unavailable(&error),
    }
}
