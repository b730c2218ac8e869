//! Connections. Each statement stands alone and has a deadline, so nothing waits on a dead peer.

use std::time::Duration;

use countersign_engine::store::StoreError;
use countersign_trust::http::root_cause;
use deadpool_postgres::{Hook, HookError, Manager, Object};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

use super::address::Address;

pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Whatever the server's defaults, a write sees those before it and is on disk when it returns. A
/// stricter `synchronous_commit` stays.
const SETTINGS: &str = "SET default_transaction_isolation = 'read committed'; SET statement_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Pool {
    connections: deadpool_postgres::Pool,
    patience: Duration,
}

/// A connection that is closed unless its statement has been answered.
struct Busy(Option<Object>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Pool {
    pub fn new(Address { config, tls }: Address, size: usize, patience: Duration) -> Self {
        let settle = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        let connections = deadpool_postgres::Pool::builder(Manager::new(config, tls))
            .max_size(size)
            .post_create(settle)
            .build();
        Self {
            connections: connections.expect("a pool with no timeouts of its own needs no runtime"),
            patience,
        }
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, StoreError> {
        let query = async {
            let mut busy = Busy(None);
            let client =
                busy.0.insert(self.connections.get().await.map_err(|error| unavailable(&error))?);
            let rows = client
                .query(&client.prepare_cached(sql).await.map_err(failure)?, params)
                .await
                .map_err(failure)?;
            busy.0 = None;
            Ok(rows)
        };
        timeout(self.patience, query).await.map_err(|_| {
            StoreError::Unavailable(format!("PostgreSQL did not answer within {:?}", self.patience))
        })?
    }
}

pub(super) fn unavailable(error: &(dyn std::error::Error + 'static)) -> StoreError {
    // A server's detail can quote a row.
    StoreError::Unavailable(format!(
        "PostgreSQL: {}",
        root_cause(error).lines().next().unwrap_or_default()
    ))
}

pub(super) fn failure(error: tokio_postgres::Error) -> StoreError {
    match error.as_db_error() {
        Some(refusal) if *refusal.code() == SqlState::DISK_FULL => StoreError::Full,
        // A value of the wrong form, or past a limit.
        Some(refusal) if matches!(&refusal.code().code()[..2], "22" | "54") => {
            StoreError::Unstorable(refusal.message().into())
        }
        _ => unavailable(&error),
    }
}
