//! Bringing the tables to this release's format.

use countersign_trust::http::root_cause;
use tokio::time::timeout;
use tokio_postgres::{Client, GenericClient};

use super::address::Address;
use super::pool::TIMEOUT;
use crate::encoded::MOVING;

/// The format's version is the number of these that have run. Never edit a released one.
pub(super) const MIGRATIONS: &[&str] = &[
    include_str!("schema_1.sql"),
    include_str!("schema_2.sql"),
    include_str!("schema_3.sql"),
    include_str!("schema_4.sql"),
];
pub(super) const FORMAT: i32 = MIGRATIONS.len() as i32;
/// The store's advisory lock, which writes share and a migration takes alone: "CSGN".
pub(super) const LOCK: i64 = 0x4353_474e;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Returns whether the database has a store in this release's format. With `may_migrate`, it
/// creates or migrates one first. Without, an older format is an error.
pub(super) async fn prepare(address: &Address, may_migrate: bool) -> Result<bool, String> {
    let prepare = async {
        let mut client = connect(address).await?;
        match missing(&client).await?.len() {
            0 => Ok(true),
            _ if may_migrate => migrate(&mut client).await.map(|()| true),
            count if count == MIGRATIONS.len() => Ok(false),
            _ => Err(
                "its format is older than this release's; start this release's server on it first"
                    .into(),
            ),
        }
    };
    prepare.await.map_err(|error: BoxError| root_cause(&*error))
}

/// A connection of its own, with no limit on how long a statement takes.
pub(super) async fn connect(address: &Address) -> Result<Client, BoxError> {
    let connect = timeout(TIMEOUT, address.config.connect(address.tls.clone()));
    let (client, connection) = connect.await.map_err(|_| "it does not answer")??;
    tokio::spawn(connection);
    Ok(client)
}

/// The format's version, which is 0 if there is no store.
pub(super) async fn version(client: &impl GenericClient) -> Result<i32, BoxError> {
    let sql = "SELECT current_setting('server_encoding'), EXISTS (
                   SELECT FROM pg_tables
                   WHERE schemaname = current_schema() AND tablename = 'countersign_format')";
    let found = client.query_one(sql, &[]).await?;
    if found.get::<_, &str>(0) != "UTF8" {
        return Err("the database's encoding is not UTF8".into());
    }
    if !found.get::<_, bool>(1) {
        return Ok(0);
    }
    Ok(client.query_one("SELECT version FROM countersign_format", &[]).await?.get(0))
}

/// The migrations that have not run yet.
async fn missing(client: &impl GenericClient) -> Result<&'static [&'static str], BoxError> {
    let version = version(client).await?;
    if version >= MOVING {
        return Err("it has the unfinished copy of a `store move`; run that again".into());
    }
    let missing = usize::try_from(version).ok().and_then(|done| MIGRATIONS.get(done..));
    let too_new = || {
        format!(
            "its format is version {version}, and this release reads up to {FORMAT}; \
             upgrade the program"
        )
    };
    Ok(missing.ok_or_else(too_new)?)
}

async fn migrate(client: &mut Client) -> Result<(), BoxError> {
    let migration = client
        .build_transaction()
        .isolation_level(tokio_postgres::IsolationLevel::ReadCommitted)
        .start()
        .await?;
    let lock = format!(
        "SET LOCAL idle_in_transaction_session_timeout = '10s';
         SELECT pg_advisory_xact_lock({LOCK})"
    );
    migration.batch_execute(&lock).await?;
    let missing = missing(&migration).await?;
    if missing.len() < MIGRATIONS.len() {
        // Up to format 3, this is what writes lock instead.
        migration.batch_execute("SELECT FROM countersign_format FOR UPDATE").await?;
    }
    for sql in missing {
        migration.batch_execute(sql).await?;
    }
    migration.execute("UPDATE countersign_format SET version = $1", &[&FORMAT]).await?;
    Ok(migration.commit().await?)
}
