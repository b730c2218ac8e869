use std::sync::Arc;

use a2a::*;
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::serve::ListenerExt;
use futures::stream::{self, BoxStream, StreamExt};

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Echo;

fn status(context: &ExecutorContext, state: TaskState) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let status = TaskStatus { state, message: None, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

impl AgentExecutor for Echo {
    fn execute(&self, context: ExecutorContext) -> Events {
        let working = status(&context, TaskState::Working);
        let (task_id, context_id) = context.task_info();
        if context.message.as_ref().and_then(Message::text) == Some("hang") {
            return stream::iter([Ok(working)]).chain(stream::pending()).boxed();
        }
        let parts =
            context.message.as_ref().map(|message| message.parts.clone()).unwrap_or_default();
        let artifact = Artifact {
            artifact_id: "echo".into(),
            name: None,
            description: None,
            parts,
            metadata: None,
            extensions: None,
        };
        let echo = TaskArtifactUpdateEvent {
            task_id,
            context_id,
            artifact,
            append: None,
            last_chunk: Some(true),
            metadata: None,
        };
        stream::iter([
            working,
            StreamResponse::ArtifactUpdate(echo),
            status(&context, TaskState::Completed),
        ])
        .map(Ok)
        .boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled))]).boxed()
    }
}

pub async fn serve(address: &str) -> Result<(), Box<dyn std::error::Error>> {
    let handler = DefaultRequestHandler::new(Echo, InMemoryTaskStore::new());
    let routes = jsonrpc_router(Arc::new(handler));
    let listener = tokio::net::TcpListener::bind(address)
        .await?
        .tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, routes).await?)
}
