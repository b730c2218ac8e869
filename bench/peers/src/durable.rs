use std::sync::Arc;

use a2a_protocol_server::store::{PostgresTaskStore, SqliteTaskStore};
use a2a_protocol_server::{EventEmitter, JsonRpcDispatcher, RequestHandlerBuilder, agent_executor};
use a2a_protocol_types::{Part, TaskState};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

struct Echo;

agent_executor!(Echo, |context, queue| async {
    let emit = EventEmitter::new(context, queue);
    emit.status(TaskState::Working).await?;
    match context
        .message
        .text()
        .and_then(|text| text.strip_prefix("chunks ")?.parse::<usize>().ok())
    {
        Some(count) => {
            for number in 0..count {
                emit.artifact("echo", vec![Part::text(number.to_string())], Some(number > 0), None)
                    .await?;
            }
        }
        None => emit.artifact("echo", context.message.parts.clone(), None, Some(true)).await?,
    }
    emit.status(TaskState::Completed).await
});

/// Serves `a2a-protocol-server` with its own SQLite settings, except for `synchronous`. Its
/// default, NORMAL, can lose a task that it has replied with.
pub async fn serve(address: &str, store: &str) -> Result<(), Box<dyn std::error::Error>> {
    let handler = RequestHandlerBuilder::new(Echo).without_agent_card();
    let handler = if store.starts_with("postgres://") {
        handler.with_task_store(PostgresTaskStore::new(store).await?)
    } else {
        let options = SqliteConnectOptions::new()
            .filename(store)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let pool = SqlitePoolOptions::new().max_connections(8).connect_with(options).await?;
        handler.with_task_store(SqliteTaskStore::from_pool(pool).await?)
    };
    let dispatcher = JsonRpcDispatcher::new(Arc::new(handler.build()?));
    Ok(a2a_protocol_server::serve(address, dispatcher).await?)
}
